-- Reads what the metrics show. It writes nothing, and its cost does not grow with the waiting jobs.
--
-- ARGV[4]  a cursor in `held`, 0 at first
--
-- Returns JSON {cursor, held: [MEMBER, ...], names: {ID: NAME}}. The last page, whose cursor is 0, also has
-- waiting: [[ROUTE, COUNT, OLDEST_SECONDS], ...], tripped: COUNT, and controls: [FIELD, ...] of those in force.

--include base
--include controls

local page = call('ZSCAN', V .. 'held', ARGV[4], 'COUNT', '500')
local reply = {cursor = tostring(page[1]), held = {}, names = {}}

local function note_names(route)
  for _, id in ipairs({string.sub(route, 1, 4), actor_of(route)}) do
    reply.names[id] = reply.names[id] or call('HGET', V .. 'names', id) or id
  end
end

for index = 1, #page[2], 2 do
  local member = page[2][index]
  local route = match(member, ' (%S+) %S+$')
  if route and tonumber(page[2][index + 1]) > now then
    reply.held[#reply.held + 1] = member
    note_names(route)
  end
end
if reply.cursor ~= '0' then return cjson.encode(reply) end

reply.waiting, reply.controls = {}, {}
local counts = call('HGETALL', V .. 'waiting')
for index = 1, #counts, 2 do
  local route = counts[index]
  local since = tonumber(call('ZRANGE', V .. 'ages:' .. route, '0', '0')[1]) or NEVER
  reply.waiting[#reply.waiting + 1] = {route, tonumber(counts[index + 1]) or 0, max(0, floor(now / SECOND) - since)}
  note_names(route)
end
for _, field in ipairs(call('HKEYS', CONTROLS)) do
  if control(field) then reply.controls[#reply.controls + 1] = field end
end
reply.tripped = call('ZCOUNT', V .. 'tripped', '(' .. int(now), '+inf')
return cjson.encode(reply)
