-- Says how far the migration is, and what keeps it from beginning. With `may_begin`, it begins if nothing does.
--
--arg may_begin  flag
--
-- Returns a Survey.
local formats = require('migration.formats')
local Key = require('constants.Key')
local old = require('migration.old')
local units = require('call.units')

-- A worker checked in at least every 10 seconds, and checked out when it stopped.
local SILENCE_OF_THE_DEAD = 15 * units.SECOND
local MOST_CANCELS = 1000

local ctx = require('call.context').open_in_any_format(args)
local int, stage = units.int, formats.stage(ctx)
if stage == 'current' or stage == 'empty' then return '{"stage":"current"}' end

-- The first workers did not check in, but each listened for notifications. An ACL may forbid the channel.
local function count_workers()
  local listeners = redis.pcall('PUBLISH', old.key(ctx, 'nudges'), '- 0')
  local since = int(ctx.now - SILENCE_OF_THE_DEAD)
  return math.max(tonumber(listeners) or 0, old.call(ctx, 'ZCOUNT', 'room:workers', since, '+inf'))
end

-- The earliest controls had no index, but there were few of them.
local function add_old_pauses(paused)
  local indexed = old.call(ctx, 'ZRANGE', 'room:control-ends:actor', '0', '-1')
  local scanned = old.call(ctx, 'HSCAN', 'controls', '0', 'MATCH', 'actor:*', 'COUNT', '1000')[2]
  for index = 1, #scanned, 2 do indexed[#indexed + 1] = scanned[index] end
  for _, field in ipairs(indexed) do
    local control = require('controls.lookup').decode(field, old.call(ctx, 'HGET', 'controls', field) or '')
    paused[field:match(':(.*)')] = control and int(control.ends)
  end
end

local function add_cancels(cancels, call, name)
  local found = call(ctx, 'ZREVRANGE', name, '0', int(MOST_CANCELS), 'WITHSCORES')
  for index = 1, #found, 2 do table.insert(cancels, {found[index], int(tonumber(found[index + 1]))}) end
end

-- New workers run the jobs without guards meanwhile, so they must know what operators have decided.
local reply = {stage = stage, paused_actors = require('controls.index').paused_actors(ctx), cancels = {}}
add_old_pauses(reply.paused_actors)
add_cancels(reply.cancels, old.call, 'room:log-order:' .. Key.CANCELS)
add_cancels(reply.cancels, ctx.call, 'log-order:' .. Key.CANCELS)
if stage == 'running' then return cjson.encode(reply) end

-- A holder that could no longer renew its lease would go on running without it.
reply.workers, reply.leases = count_workers(), old.call(ctx, 'ZCOUNT', 'held', '(' .. int(ctx.now), '+inf')
if args.may_begin and reply.workers + reply.leases == 0 then
  -- If an ACL forbids these, it must show while the earlier release can still be started.
  redis.call('SCAN', '0', 'COUNT', '1')
  old.type_of(old.key(ctx, 'jobs'))
  ctx:allow_writes_when_full()
  formats.write_record(ctx, ' migrating')
  reply.stage = 'running'
end
return cjson.encode(reply)
