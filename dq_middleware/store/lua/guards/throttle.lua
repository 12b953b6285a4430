-- Throttles. `t:KEY` is `FAILURES UNTIL MAX`; `tripped` is a sorted set of keys, by the end of their decay.
-- A throttle whose jobs wait is a circuit breaker: it stays tripped past the decay until a probe succeeds.
-- `p:KEY` has the probe's lease. In a guard, `max` is the failures that trip it, and `span` is the decay.
-- `room:failures:KEY` is a sorted set of the failures that count towards a trip, by when each stops counting.
-- `room:tripped-by:KEY` names the failure that tripped it, or that the last probe met.

local throttle = {lease_prefix = 'p:', keeps_order = 'if it waits'}
local TRIPPED = PREFIX .. 'tripped'

local function read_failures(guard)
  local failures, ends = match(call('GET', guard.state) or '0 0', '^(%d+) (%d+)')
  if not failures then set_key_aside(guard.state) end
  failures, ends = tonumber(failures) or 0, tonumber(ends) or 0
  if ends <= now and not (guard.action == Action.WAIT and failures >= guard.max) then return 0, 0 end
  return failures, ends
end

function throttle.check(guard)
  if guard.held then return nil end
  local failures, ends = read_failures(guard)
  if failures < guard.max then return nil end
  if ends > now then return ends end
  guard.probes = true
  return leases_full(guard, 1)
end

function throttle.take(guard, _, holder)
  return guard.probes and take_lease(guard, holder(), args.lease) or 'watch'
end

local function cause_key(guard)
  return PREFIX .. Key.ROOM .. 'tripped-by:' .. guard.key
end

function throttle.cause(guard)
  return call('GET', cause_key(guard))
end

local function failures_key(guard)
  return PREFIX .. Key.ROOM .. 'failures:' .. guard.key
end

-- Adds a failure to a throttle that is not tripped, and returns how many there have been within the decay.
local function count_failure(guard, failures, ends)
  local key = failures_key(guard)
  if failures == 0 then call('DEL', key) end
  if call('EXISTS', key) == 0 then
    -- A stored count that has no times decays as a whole.
    for number = 1, failures do call('ZADD', key, int(ends), int(number)) end
  end
  call('ZREMRANGEBYSCORE', key, '-inf', int(now))
  call('ZADD', key, int(now + guard.span), next_fence())
  call('PEXPIRE', key, ttl(guard.span))
  return call('ZCARD', key)
end

-- There is no holder unless the job was the probe.
function throttle.settle(guard, settlement)
  local was_probe = settlement.holder ~= '' and end_lease(guard, settlement.holder)
  local failures, ends = read_failures(guard)
  if settlement.ending == 'failed' then
    failures, ends = failures < guard.max and count_failure(guard, failures, ends) or failures + 1, now + guard.span
    local is_tripped = failures >= guard.max
    local kept_for = guard.span + (is_tripped and guard.action == Action.WAIT and DAY or 0)
    call('SET', guard.state, format('%d %d %d', failures, ends, guard.max), 'PX', ttl(kept_for))
    if is_tripped then
      local cause = failures > guard.max and not was_probe and call('GET', cause_key(guard)) or settlement.cause
      if cause then call('SET', cause_key(guard), cause, 'PX', ttl(kept_for)) end
      call('ZREMRANGEBYSCORE', TRIPPED, '-inf', int(now))
      call('ZADD', TRIPPED, int(ends), guard.key)
      outlive(TRIPPED, guard.span)
    end
    if failures == guard.max then return 'tripped' end
  elseif settlement.ending == 'succeeded' and was_probe and ends <= now then
    call('DEL', guard.state)
  end
end

function throttle.describe(guard, row)
  if guard.max == 0 then
    guard.max = tonumber(match(call('GET', guard.state) or '', '(%d+)$') or 0)
    -- Only a circuit breaker's record is kept past its decay.
    guard.action = call('PTTL', guard.state) > tonumber(ttl(0)) and Action.WAIT or Action.FAIL
  end
  local failures, ends = read_failures(guard)
  if failures > 0 and failures < guard.max and call('EXISTS', failures_key(guard)) == 1 then
    failures = call('ZCOUNT', failures_key(guard), '(' .. int(now), '+inf')
  end
  row.used, row.max, row.configured_max = failures, guard.max, guard.max
  if failures > 0 and failures >= guard.max then
    row.state, row.room_in = ends > now and 'tripped' or 'probing', ends > now and seconds_until(ends) or nil
  end
end
