-- Stores what has been read from format 1's hashes. To do that twice changes nothing.
--
--arg name   text  of the hash or the sorted set
--arg pairs  json  `[field, value]` for each
local units = require('call.units')

local ctx = require('migration.formats').open_for_step(args)

-- Two spellings of a key may have become one. Then the lower limit, or the longer pause, stays.
local function put_control(field, text)
  local lookup = require('controls.lookup')
  local control, other = lookup.decode(field, text), lookup.decode(field, ctx:call('HGET', 'controls', field) or '')
  if not control then return require('call.damage').set_aside(ctx, 'controls', field, text) end
  if other and other.ends > ctx.now and (other.max or -other.ends) <= (control.max or -control.ends) then return end
  local index = require('controls.index')
  if control.ends > ctx.now then index.put(ctx, field, control.ends, text) end
  if control.ends > ctx.now and not control.max then
    require('controls.hold_ups').record_pause(ctx, field, control.ends, index.pattern_length(field))
  end
end

-- A sender of this release may have given the key a job already.
local function put_block(key, text)
  ctx:call('HSETNX', 'order-blocks', key, text)
  local first = require('room.jobs').get(ctx, require('room.orders').first_ids(ctx, key, 1)[1] or '')
  if first and first.cohort then require('room.positions').put_behind_predecessor(ctx, first) end
end

local function put(field, value)
  if args.name == 'controls' then return put_control(field, value) end
  if args.name == 'order-blocks' then return put_block(field, value) end
  if args.name == 'hold-ups' then return require('controls.hold_ups').record(ctx, field, tonumber(value)) end
  ctx:call('HSET', args.name, field, value)
  if ctx:call('PTTL', args.name) < 0 then ctx:call('PEXPIRE', args.name, ctx:ttl(90 * units.DAY)) end
end

for _, pair in ipairs(args.pairs) do put(pair[1], pair[2]) end
if args.name == 'controls' then require('controls.index').tidy(ctx) end
require('room.changes').write(ctx)
return 'OK'
