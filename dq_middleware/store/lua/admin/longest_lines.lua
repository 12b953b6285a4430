-- Reads a page of the lines. A line's record has its length, and costs far less to read than the line's limit.
--
--arg cursor  text    `0` at first
--arg count   text
--
-- Returns the next cursor (`0` at the end), and then each line's id and its number of jobs.
local lines = require('room.lines')

local ctx = require('call.context').open(args)
local found = ctx:call('HSCAN', 'lines', args.cursor, 'COUNT', args.count)
local page = {tostring(found[1])}
for index = 1, #found[2], 2 do
  local line = require('call.records').decode(lines.LINES, found[2][index], found[2][index + 1])
  if line then page[#page + 1], page[#page + 2] = line.id, string.format('%d', line.jobs) end
end
return page
