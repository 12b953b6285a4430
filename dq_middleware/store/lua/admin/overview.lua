-- Sums up some routes, at a cost that does not grow with their backlog.
--
--arg routes  json
--
-- Returns an Overview.

--include base
--include room
--include notices

local function has_lane_near_front(line_id, route)
  for _, member in ipairs(entries_with(line_id .. ' ', '3')) do
    local lane = get_lane(string.sub(member, -8))
    if lane and lane.route == route then return true end
  end
end

-- When some of the route's work fell due that no worker has taken.
local function due_at(route)
  local due = tonumber(call('ZSCORE', PREFIX .. 'routes', route)) or now
  local items = call('ZRANGEBYSCORE', SCHEDULE, '-inf', int(now), 'WITHSCORES', 'LIMIT', '0', '5')
  for index = 1, #items, 2 do
    local item = items[index]
    local job = get_job(string.sub(item, 2))
    if job and job.route == route or has_lane_near_front(item, route) then
      due = min(due, tonumber(items[index + 1]))
    end
  end
  for _, id in ipairs({queue_of(route), route}) do
    local pool = get_line(id)
    if pool then due = min(due, pool.served_at or now) end
  end
  return due
end

local function summary(route)
  local row = {route = route, waiting = 0, oldest = max(0, now / SECOND - oldest_second(route))}
  row.is_paused = actor_pause(route) ~= nil
  row.overdue = row.is_paused and 0 or max(0, now - due_at(route)) / SECOND
  for _, room in ipairs({PREFIX, ROOM}) do
    row.waiting = row.waiting + (tonumber(call('HGET', room .. 'waiting', route)) or 0)
  end
  return row
end

local routes = {}
for index, route in ipairs(args.routes) do routes[index] = summary(route) end
return cjson.encode({
  now = int(now), fence = int(max(now, tonumber(last_fence) or 0)),
  is_known = format_record ~= '' or call('EXISTS', ROOM .. 'jobs', PREFIX .. 'jobs', ROOM .. 'permits') > 0,
  routes = routes, settings = call('GET', ROOM .. 'settings') or nil, has_check_ins = call('EXISTS', SERVED) == 1,
  locks = call('ZCOUNT', HELD, '(' .. int(lease_time), '+inf'), lease_time = int(lease_time),
  tripped = call('ZCOUNT', TRIPPED, '(' .. int(now), '+inf'),
})
