-- Concurrency limits. `c:KEY` has a lease for each running job. In a guard, `max` is the number of slots.

local slots = {keeps_order = true}

function slots.check(guard, job)
  if guard.held then return nil end
  local ends, limit = changed_max(guard.key, 'slots')
  guard.limit = limit or guard.max
  local allowed = guard.limit - (guard.reserved or 0)
  local due = allowed <= 0 and NEVER or leases_full(guard, allowed)
  if due then return min(due, ends or NEVER), action_when_full(guard, job) end
end

function slots.take(guard, _, holder)
  if guard.is_over_limit then return 'nothing' end
  return take_lease(guard, holder(), args.lease)
end

function slots.settle(guard, settlement) return settle_lease(guard, settlement) end

function slots.describe(guard, row)
  describe_leases(guard, row, select(2, changed_max(guard.key, 'slots')))
end
