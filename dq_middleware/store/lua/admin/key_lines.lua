-- Returns the ids of the lines that a key has.
--
--arg key  text
local ids = {}
for index, line in ipairs(require('room.operators').lines_on(require('call.context').open(args), args.key)) do
  ids[index] = line.id
end
return ids
