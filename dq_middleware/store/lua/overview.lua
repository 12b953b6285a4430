-- Sums up some routes, at a cost that does not grow with their backlog.
--
-- ARGV[4..]  the routes
--
-- Returns JSON {now, is_known, locks, tripped, routes: [{route, waiting, oldest, overdue, is_paused}, ...]}.
-- A namespace is known once a worker has run in it. Spans are seconds.

--include base
--include guards

local function summary(route)
  local oldest = tonumber(call('ZRANGE', V .. 'ages:' .. route, '0', '0')[1])
  local is_paused = control('actor:' .. actor_of(route)) ~= nil
  local due = not is_paused and tonumber(call('ZSCORE', ROUTES, route)) or now
  return {
    route = route, waiting = tonumber(call('HGET', V .. 'waiting', route)) or 0, is_paused = is_paused,
    oldest = oldest and now / SECOND - oldest or 0, overdue = max(0, now - due) / SECOND,
  }
end

local routes = {}
for index = 4, #ARGV do routes[#routes + 1] = summary(ARGV[index]) end
return cjson.encode({
  now = int(now), is_known = format_record ~= '' or anyone_waits, routes = routes,
  locks = call('ZCOUNT', HELD, '(' .. int(now), '+inf'), tripped = call('ZCOUNT', TRIPPED, '(' .. int(now), '+inf'),
})
