-- Locks. The state is the lease of the job that has the lock.
local leases = require('guards.leases')

local lock = {keeps_order = true}

function lock.check(ctx, guard, job, reserved)
  guard.limit = guard.max
  if reserved and reserved >= guard.limit then return require('call.units').NEVER end
  local due = not guard.is_passed and leases.full_until(ctx, guard, guard.max)
  if not due or guard.action == require('constants.Action').WAIT then return due or nil end
  return due, require('guards.lease_listing').action_when_full(ctx, guard, job)
end

-- Records when the lease must end, for a companion that renews it (vouch.lua).
local function record_end(ctx, guard, holder)
  local units = require('call.units')
  ctx:call('ZREMRANGEBYSCORE', 'lease-ends', '-inf', units.int(ctx.now - units.DAY))
  ctx:call('ZADD', 'lease-ends', units.int(ctx.now + guard.release_after), select(2, leases.listed_as(guard, holder)))
  require('call.expiry').extend(ctx, 'lease-ends', guard.release_after + ctx.args.lease)
end

function lock.take(ctx, guard, _, take_holder)
  if guard.is_over_limit then return 'nothing' end
  if guard.release_after == 0 then return leases.take(ctx, guard, take_holder(), ctx.args.lease) end
  record_end(ctx, guard, take_holder())
  return leases.take(ctx, guard, take_holder(), math.min(ctx.args.lease, guard.release_after))
end

function lock.settle(ctx, guard, settlement)
  if not leases.remove(ctx, guard, settlement.holder) then return 'lost' end
end

function lock.describe(ctx, guard, row)
  -- The next job may have its lease already.
  row.used = math.min(1, require('guards.lease_listing').count_live(ctx, guard.resource))
  row.max, row.configured_max = guard.max, guard.max
  if guard.max > 0 and row.used >= row.max then row.state = 'full' end
end

return lock
