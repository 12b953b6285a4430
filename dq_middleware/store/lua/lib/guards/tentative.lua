-- Tentative leases. A worker takes them for short jobs that have not started, and releases them a moment after those
-- jobs have ended (early_grants.py). Such a lease keeps a second holder out, but no job is skipped or failed for it.
-- `tentative` is a sorted set of their holders, by when each was taken.
local bulk = require('call.bulk')
local units = require('call.units')

local tentative = {}

function tentative.add(ctx, holders)
  local now, members = units.int(ctx.now), {}
  for index, holder in ipairs(holders) do members[2 * index - 1], members[2 * index] = now, holder end
  -- A killed worker leaves its holders here.
  ctx:call('ZREMRANGEBYSCORE', 'tentative', '-inf', units.int(ctx.now - units.DAY))
  bulk.call(ctx, 'ZADD', 'tentative', members)
  ctx:call('PEXPIRE', 'tentative', ctx:ttl(units.DAY))
end

function tentative.is_among(ctx, holders)
  for _, taken_at in ipairs(bulk.call(ctx, 'ZMSCORE', 'tentative', holders)) do
    if taken_at then return true end
  end
  return false
end

-- Whether one of the guards refuses the job, and might not if it had no tentative lease.
function tentative.blocks(ctx, guards, job)
  for _, guard in ipairs(guards) do
    if guard.traits.is_exclusive and ctx:call('EXISTS', 'tentative') == 1
      and require('guards.rules').kind_of(guard).check(ctx, guard, job)
      and tentative.is_among(ctx, require('guards.lease_listing').live_holders(ctx, guard)) then
      return true
    end
  end
  return false
end

return tentative
