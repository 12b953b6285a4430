-- Throttles. The state is `FAILURES UNTIL MAX`. A throttle whose jobs wait is a circuit breaker: it stays tripped past
-- the decay until a probe succeeds.
local Action = require('constants.Action')

local throttle = {keeps_order = 'if it waits'}

-- Returns the number of failures, when they stop counting, and the max that they were counted for.
local function read_failures(ctx, guard)
  local text = ctx:call('GET', guard.resource)
  if not text then return 0, 0, 0 end
  local failures, ends, most = text:match('^(%d+) (%d+) (%d+)$')
  if not failures then require('call.damage').set_key_aside(ctx, guard.resource) end
  failures, ends, most = tonumber(failures) or 0, tonumber(ends) or 0, tonumber(most) or 0
  if ends <= ctx.now and not (guard.action == Action.WAIT and failures >= guard.max) then return 0, 0, most end
  return failures, ends, most
end

function throttle.check(ctx, guard)
  guard.probes = nil
  if guard.is_passed then return nil end
  local failures, ends = read_failures(ctx, guard)
  if failures < guard.max then return nil end
  if ends > ctx.now then return ends end
  guard.probes = true
  return require('guards.leases').full_until(ctx, guard, 1)
end

function throttle.take(ctx, guard, _, take_holder)
  return guard.probes and require('guards.leases').take(ctx, guard, take_holder(), ctx.args.lease) or 'watch'
end

function throttle.cause(ctx, guard)
  return ctx:call('GET', 'tripped-by:' .. guard.key)
end

-- There is no holder unless the job was the probe.
function throttle.settle(ctx, guard, settlement)
  local was_probe = settlement.holder ~= '' and require('guards.leases').remove(ctx, guard, settlement.holder)
  local failures, ends = read_failures(ctx, guard)
  if settlement.ending == 'failed' then
    return require('guards.trips').record_failure(ctx, guard, failures, settlement.cause, was_probe)
  end
  if settlement.ending == 'succeeded' and was_probe and ends <= ctx.now then ctx:call('DEL', guard.resource) end
end

function throttle.describe(ctx, guard, row)
  if guard.max == 0 then
    guard.max = select(3, read_failures(ctx, guard))
    -- Only a circuit breaker's record is kept past its decay.
    guard.action = ctx:call('PTTL', guard.resource) > tonumber(ctx:ttl(0)) and Action.WAIT or Action.FAIL
  end
  local failures, ends = read_failures(ctx, guard)
  if failures > 0 and failures < guard.max then failures = require('guards.trips').count_failures(ctx, guard) end
  row.used, row.max, row.configured_max = failures, guard.max, guard.max
  if failures > 0 and failures >= guard.max then
    row.state = ends > ctx.now and 'tripped' or 'probing'
    row.room_in = ends > ctx.now and ctx:seconds_until(ends) or nil
    row.cause = throttle.cause(ctx, guard) or nil
  end
end

return throttle
