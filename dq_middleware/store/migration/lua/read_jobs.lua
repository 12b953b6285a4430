-- Reads a page of the jobs in one of format 1's waiting rooms. jobs.py explains both.
--
--arg room    text  `room:`, or empty for the first one
--arg cursor  text  `0` at first
--
-- Returns the next cursor, and then the fields of an OldJob for each job. If large messages fill the reply, the cursor
-- stays as it is, since these jobs will have gone by the next call.
local old = require('migration.old')

local MOST_BYTES = 262144

local ctx = require('migration.formats').open_for_step(args)

local function score(name, member)
  local time = old.call(ctx, 'ZSCORE', name, member)
  return time and string.format('%d', tonumber(time)) or ''
end

-- Returns the end of its snooze, delay or claim, when it passes its max_age, and the marks that its record lacks.
local function read_timers(id, route)
  if args.room ~= '' then return score('agenda:..........', '#' .. id), score('agenda:..........', '!' .. id), '' end
  return score('agenda:' .. route, '#' .. id), score('expiries:' .. route, id),
    old.call(ctx, 'HGET', 'marks:' .. route, id) or ''
end

-- This stood for the second room in the first.
old.call(ctx, 'HDEL', 'jobs', '.newer-jobs')
local page = old.call(ctx, 'HSCAN', args.room .. 'jobs', args.cursor, 'COUNT', '50')
local reply, bytes = {tostring(page[1])}, 0
for index = 1, #page[2], 2 do
  if bytes > MOST_BYTES then
    reply[1] = args.cursor
    break
  end
  local id = page[2][index]
  local header, message = old.split_job(ctx, args.room, id, page[2][index + 1])
  for _, field in ipairs({id, header, message, read_timers(id, header:sub(1, 10))}) do reply[#reply + 1] = field end
  bytes = bytes + #message
end
return reply
