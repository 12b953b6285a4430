-- Locks. `l:KEY` has the lease. In a guard, `span` is how long a job may keep the lock, or 0 for no end.

local lock = {keeps_order = true}

function lock.check(guard, job)
  guard.limit = guard.max
  if guard.reserved and guard.reserved >= guard.limit then return NEVER end
  local due = not guard.held and leases_full(guard, guard.max)
  if due then return due, action_when_full(guard, job) end
end

function lock.take(guard, _, holder)
  if guard.is_over_limit then return 'nothing' end
  if guard.span == 0 then return take_lease(guard, holder(), args.lease) end
  limit_lease(guard, holder(), guard.span)
  return take_lease(guard, holder(), min(args.lease, guard.span))
end

function lock.settle(guard, settlement) return settle_lease(guard, settlement) end

function lock.describe(guard, row) describe_leases(guard, row) end
