-- Returns the routes that have a job in the waiting room, whatever its state. One may come twice.

--include base

local routes = call('ZRANGE', PREFIX .. 'routes', '0', '-1')
for _, name in ipairs({'waiting', 'claimed', 'delayed'}) do
  for _, route in ipairs(call('HKEYS', PREFIX .. Key.ROOM .. name)) do routes[#routes + 1] = route end
end
return routes
