-- Counts a throttle's failures, and trips it.
local Action = require('constants.Action')
local units = require('call.units')

local trips = {}

local int = units.int

-- For a throttle that has not tripped.
function trips.count_failures(ctx, guard)
  return ctx:call('ZCOUNT', 'failures:' .. guard.key, '(' .. int(ctx.now), '+inf')
end

local function add_failure(ctx, guard, earlier)
  local key = 'failures:' .. guard.key
  ctx:call('ZREMRANGEBYSCORE', key, '-inf', earlier == 0 and '+inf' or int(ctx.now))
  ctx:call('ZADD', key, int(ctx.now + guard.decay), ctx:take_fence())
  ctx:call('PEXPIRE', key, ctx:ttl(guard.decay))
  return ctx:call('ZCARD', key)
end

-- `earlier` is the number of failures before this one. Returns `tripped` if this one has tripped the throttle.
function trips.record_failure(ctx, guard, earlier, cause, was_probe)
  local failures, ends = earlier < guard.max and add_failure(ctx, guard, earlier) or earlier + 1, ctx.now + guard.decay
  local is_tripped = failures >= guard.max
  local lifetime = ctx:ttl(guard.decay + (is_tripped and guard.action == Action.WAIT and units.DAY or 0))
  ctx:call('SET', guard.resource, string.format('%d %d %d', failures, ends, guard.max), 'PX', lifetime)
  if not is_tripped then return nil end
  local cause_key = 'tripped-by:' .. guard.key
  cause = failures > guard.max and not was_probe and ctx:call('GET', cause_key) or cause
  if cause then ctx:call('SET', cause_key, cause, 'PX', lifetime) end
  ctx:call('ZREMRANGEBYSCORE', 'tripped', '-inf', int(ctx.now))
  ctx:call('ZADD', 'tripped', int(ends), guard.key)
  require('call.expiry').extend(ctx, 'tripped', guard.decay)
  return failures == guard.max and 'tripped' or nil
end

return trips
