-- Takes leases from their holders, or forgets what limits have counted, and wakes the jobs that wait for them.
--
--arg items  json  each is a member of the listing of leases, the resource of a counter, or `order:KEY` for the block
--                  that a dead letter puts on an InOrder key
--
-- Returns a list that says of each whether it was still there.
--writes
local Kind = require('constants.Kind')
local operators = require('room.operators')

local ctx = require('call.context').open(args)

local function clear(item)
  local guard, holder = require('guards.lease_listing').decode(item)
  if guard then
    operators.wake_lines_on(ctx, guard.key)
    return require('guards.leases').remove(ctx, guard, holder)
  end
  local variant, key = item:match('^([^:]*):(.*)$')
  if variant == 'order' then
    local was_blocked = require('room.orders').unblock(ctx, key)
    require('room.life').advance_order(ctx, key)
    return was_blocked
  end
  if variant == Kind.THROTTLE then ctx:call('ZREM', 'tripped', key) end
  operators.wake_lines_on(ctx, key)
  local had_adapted = variant:sub(1, 1) == Kind.RATE and ctx:call('DEL', require('guards.adaptive').key_of(item)) == 1
  return ctx:call('DEL', item) == 1 or had_adapted
end

local function clear_all()
  ctx:allow_writes_when_full()
  local cleared = {}
  for index, item in ipairs(args.items) do cleared[index] = clear(item) end
  require('room.changes').write(ctx)
  return cjson.encode(cleared)
end

return ctx:earlier_reply() or ctx:write_receipt(clear_all())
