-- Reads the steps of activity.lua, the oldest first. It leaves out those that workers may yet report on.
--
--arg delay  duration  how late a report may come
--
-- Returns a list of ActivityStep.

--include base
--include records
--include activity

local STEPS_SHOWN = 60
local rows, last = {}, floor((now - args.delay) / STEP) - 1
for step = last - STEPS_SHOWN + 1, last do
  local values = call('HMGET', activity_key(step), 'waiting', unpack(ACTIVITY_COUNTS))
  local row = {at = (step + 1) * STEP / SECOND, waiting = tonumber(values[1] or '')}
  for index, name in ipairs(ACTIVITY_COUNTS) do
    row[name] = (tonumber(values[index + 1] or '') or 0) / 1000 / (STEP / SECOND)
  end
  rows[#rows + 1] = row
end
return cjson.encode(rows)
