-- Reads the steps of logs/activity.lua, the oldest first. It leaves out those that workers may yet report on.
--
--arg delay  duration  how late a report may come
--
-- Returns a list of ActivityStep.
local activity = require('logs.activity')

local STEPS_SHOWN, SECONDS = 60, activity.STEP / require('call.units').SECOND

local ctx = require('call.context').open(args)
local rows, last = {}, math.floor((ctx.now - args.delay) / activity.STEP) - 1
for step = last - STEPS_SHOWN + 1, last do
  local values = ctx:call('HMGET', activity.key_of(step), 'waiting', unpack(activity.COUNTS))
  local row = {at = (step + 1) * SECONDS, waiting = tonumber(values[1] or '')}
  for index, name in ipairs(activity.COUNTS) do row[name] = (tonumber(values[index + 1]) or 0) / 1000 / SECONDS end
  rows[#rows + 1] = row
end
return cjson.encode(rows)
