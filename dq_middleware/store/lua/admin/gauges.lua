-- Reads what the metrics show, at a cost that does not grow with the waiting jobs.
--
--arg cursor  text  in the listing of leases, and 0 at first
--
-- Returns a GaugePage.
local counts = require('room.counts')
local ids = require('call.ids')
local index = require('controls.index')
local lease_listing = require('guards.lease_listing')

local ctx = require('call.context').open(args)
local page, live_from = ctx:call('ZSCAN', 'leases', args.cursor, 'COUNT', '500'), '(' .. string.format('%d', ctx.now)
local reply = {cursor = tostring(page[1]), leases = {}, names = {}}

local function add_names(route)
  for _, id in ipairs({route:sub(#ids.broker_of(route) + 1, #ids.queue_of(route)), ids.actor_of(route)}) do
    reply.names[id] = reply.names[id] or ctx:call('HGET', 'names', id) or id
  end
end

for at = 1, #page[2], 2 do
  local guard, holder = lease_listing.decode(page[2][at])
  local route = guard and require('guards.holders').decode(holder).route
  if route and tonumber(page[2][at + 1]) > require('guards.silences').lease_time(ctx) then
    reply.leases[page[2][at]] = {guard.kind, route}
    add_names(route)
  end
end
if reply.cursor ~= '0' then return cjson.encode(reply) end

reply.waiting, reply.oldest_seconds, reply.waiting_callers, reply.permits = {}, {}, {}, {}
for _, route in ipairs(ctx:call('HKEYS', 'waiting')) do
  reply.waiting[route], reply.oldest_seconds[route] = counts.waiting(ctx, route), counts.oldest_seconds(ctx, route)
  add_names(route)
end
for _, resource in ipairs(ctx:call('ZRANGEBYSCORE', 'called', live_from, '+inf')) do
  local kind = resource:sub(1, 1)
  reply.waiting_callers[kind] = (reply.waiting_callers[kind] or 0) + require('callers.queue').count(ctx, resource)
end
local permits = ctx:call('HGETALL', 'permits')
for at = 1, #permits, 2 do reply.permits[permits[at]] = tonumber(permits[at + 1]) end
reply.blocked_orders, reply.tripped = ctx:call('HLEN', 'order-blocks'), ctx:call('ZCOUNT', 'tripped', live_from, '+inf')
reply.paused_actors, reply.limit_overrides = index.paused_actors(ctx), index.count(ctx, 'max')
reply.active_sets = ctx:call('ZCARD', 'active-sets')
reply.paused_keys = index.count(ctx, 'pause') + index.count(ctx, 'tenant')
return cjson.encode(reply)
