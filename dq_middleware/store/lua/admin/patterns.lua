-- Returns the lengths of the patterns that have controls (controls.lua), or nothing.

--include base

return pattern_lengths
