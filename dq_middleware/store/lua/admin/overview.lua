-- Sums up some routes, at a cost that does not grow with their backlog.
--
--arg routes  json
--
-- Returns an Overview.

--include base
--include decisions

local function summary(route)
  local oldest = tonumber(call('ZRANGE', PREFIX .. 'ages:' .. route, '0', '0')[1])
  local is_paused = control('actor:' .. actor_of(route)) ~= nil
  local due = not is_paused and tonumber(call('ZSCORE', ROUTES, route)) or now
  return {
    route = route, waiting = tonumber(call('HGET', PREFIX .. 'waiting', route)) or 0, is_paused = is_paused,
    oldest = oldest and now / SECOND - oldest or 0, overdue = max(0, now - due) / SECOND,
  }
end

local routes = {}
for index, route in ipairs(args.routes) do routes[index] = summary(route) end
return cjson.encode({
  now = int(now), is_known = format_record ~= '' or anyone_waits, routes = routes,
  locks = call('ZCOUNT', HELD, '(' .. int(now), '+inf'), tripped = call('ZCOUNT', TRIPPED, '(' .. int(now), '+inf'),
})
