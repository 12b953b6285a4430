-- When to look at what. Any worker takes any item that is due.
--
-- Key.SCHEDULE  sorted set, by time, of: a line's resource; `#JOB_ID` for the end of a claim, snooze or delay;
--               `!JOB_ID` for a max_age; `$LANE_ID` for a max_wait; `?LANE_ID` for a lane that has lost its record;
--               `&KEY` for the end of a dead letter's hold on an InOrder key; and `~` for the sweep (deploys.lua)
--
-- To the first release it is the schedule of a route that no worker serves, so its scripts wake these lines too.

local SCHEDULE = PREFIX .. Key.SCHEDULE
-- `due` lists the items that this call is to look at, and `is_listed` has those that it has yet to take.
local timers = {known = {}, changed = {}, due = {}, is_listed = {}}

local function list_as_due(item)
  if timers.is_listed[item] then return end
  timers.is_listed[item], timers.due[#timers.due + 1] = true, item
end

-- With false for a time, it removes the item.
local function schedule(item, time)
  if timers.known[item] ~= time then timers.known[item], timers.changed[item] = time, time end
  if time and time <= now then list_as_due(item) end
end

local function scheduled(item)
  if timers.known[item] == nil then timers.known[item] = tonumber(call('ZSCORE', SCHEDULE, item)) or false end
  return timers.known[item]
end

-- Leaves an earlier time as it is.
local function schedule_by(item, time)
  schedule(item, min(time, scheduled(item) or NEVER))
end

local function first_scheduled()
  return tonumber(call('ZRANGE', SCHEDULE, '0', '0', 'WITHSCORES')[2]) or NEVER
end

-- ACLs may forbid channels. Workers poll as well, so that only costs time.
local function notify_workers(pool, due)
  redis.pcall('PUBLISH', PREFIX .. Key.NOTIFICATIONS, pool .. ' ' .. int(max(0, due - now)))
end

local function write_schedule()
  if not next(timers.changed) then return end
  local soonest = NEVER
  for _, time in pairs(timers.changed) do soonest = min(soonest, time or NEVER) end
  -- Workers learn of later times from their next poll.
  if soonest < now + SECOND and soonest < first_scheduled() then notify_workers(Key.ANY_ROUTE, soonest) end
  write_scores(SCHEDULE, timers.changed, '%d')
end
