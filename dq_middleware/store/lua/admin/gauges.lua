-- Reads what the metrics show. It writes nothing, and its cost does not grow with the waiting jobs.
--
--arg cursor  text  in `held`, and 0 at first
--
-- Returns a GaugePage.

--include base
--include silences
--include controls
--include records
--include tickets
--include control_index

local page = call('ZSCAN', HELD, args.cursor, 'COUNT', '500')
local reply = {cursor = tostring(page[1]), held = {}, names = {}}

local function note_names(route)
  for _, id in ipairs({string.sub(route, 1, 4), actor_of(route)}) do
    reply.names[id] = reply.names[id] or call('HGET', PREFIX .. 'names', id) or id
  end
end

for index = 1, #page[2], 2 do
  local member = page[2][index]
  local route = match(member, ' (%S+) %S+$')
  if route and tonumber(page[2][index + 1]) > lease_time then
    reply.held[#reply.held + 1] = member
    note_names(route)
  end
end
if reply.cursor ~= '0' then return cjson.encode(reply) end

reply.waiting, reply.oldest_seconds = {}, {}
-- The first release's waiting room, and this one.
for _, room in ipairs({PREFIX, PREFIX .. Key.ROOM}) do
  local counts = call('HGETALL', room .. 'waiting')
  for index = 1, #counts, 2 do
    local route = counts[index]
    reply.waiting[route] = (reply.waiting[route] or 0) + (tonumber(counts[index + 1]) or 0)
    reply.oldest_seconds[route] = max(0, floor(now / SECOND) - oldest_second(route))
    note_names(route)
  end
end
reply.held_orders = call('HLEN', PREFIX .. Key.ROOM .. 'order-holds')
reply.paused_actors, reply.limit_overrides = paused_actors(), count_controls('max')
reply.paused_keys = count_controls('pause') + count_controls('tenant')
reply.waiting_callers, reply.permits = {}, {}
for _, resource in ipairs(call('ZRANGEBYSCORE', CALLED, '(' .. int(now), '+inf')) do
  local kind = string.sub(resource, 1, 1)
  reply.waiting_callers[kind] = (reply.waiting_callers[kind] or 0) + count_callers(resource)
end
local permits = call('HGETALL', ROOM .. 'permits')
for index = 1, #permits, 2 do reply.permits[permits[index]] = tonumber(permits[index + 1]) end
reply.tripped = call('ZCOUNT', PREFIX .. 'tripped', '(' .. int(now), '+inf')
return cjson.encode(reply)
