-- Returns the lengths of the patterns that have controls, or nothing.
return require('call.context').open(args).pattern_lengths
