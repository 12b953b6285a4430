-- Records the names and the layers that a worker has. If an actor's layers have changed, workers look again at the
-- waiting jobs, which were judged by the old ones.
--
--arg names     json  `[id, name]` for queues and actors
--arg actors    json  `{id, code, outline}` for each
--arg brokers   json  the ids of the worker's broker
--arg settings  text  or empty
--
-- Returns a Registration.
local deploys = require('waking.deploys')
local names = require('logs.names')

local ctx = require('call.context').open(args)
ctx:allow_writes_when_full()
names.record(ctx, args.names)

local has_changed = false
for _, actor in ipairs(args.actors) do
  ctx:call('HSET', 'outlines', actor.id, actor.outline)
  for _, broker in ipairs(args.brokers) do
    local field = deploys.field_of(broker, actor.id)
    has_changed = ctx:call('HGET', 'codes', field) ~= actor.code or has_changed
    ctx:call('HSET', 'codes', field, actor.code)
  end
end
local lifetime = ctx:ttl(names.KEPT_FOR)
for _, key in ipairs({'codes', 'outlines'}) do ctx:call('PEXPIRE', key, lifetime) end
if args.settings ~= '' then ctx:call('SET', 'settings', args.settings, 'PX', lifetime) end
if has_changed then
  ctx:call('SET', 'is-deploying', '1', 'PX', ctx:ttl(require('call.units').DAY))
  require('waking.sweeps').start(ctx)
end
require('room.changes').write(ctx)
return cjson.encode({now = string.format('%d', ctx.now), format_record = ctx.format_record})
