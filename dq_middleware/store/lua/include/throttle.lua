-- Throttles. `t:KEY` is `FAILURES UNTIL MAX`; `tripped` is a sorted set of keys, by the end of their decay.
-- A throttle whose jobs wait is a circuit breaker: it stays tripped past the decay until a probe succeeds.

local throttle = {}
local TRIPPED = V .. 'tripped'

local function read_failures(guard)
  local failures, ends = match(call('GET', guard.state) or '0 0', '^(%d+) (%d+)')
  if not failures then set_key_aside(guard.state) end
  failures, ends = tonumber(failures) or 0, tonumber(ends) or 0
  if ends <= now and not (guard.action == 'w' and failures >= guard.max) then return 0, 0 end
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

function throttle.take(guard, holder, span)
  if not guard.probes then return 'y' end
  take_lease(guard, holder(), span)
  return 'l'
end

-- `holder` is empty unless the job was the probe.
function throttle.settle(guard, outcome, holder)
  local was_probe = holder ~= '' and end_lease(guard, holder)
  local failures, ends = read_failures(guard)
  if outcome == 'failed' then
    failures, ends = failures + 1, now + guard.span
    local is_tripped = failures >= guard.max
    local kept_for = guard.span + (is_tripped and guard.action == 'w' and DAY or 0)
    call('SET', guard.state, format('%d %d %d', failures, ends, guard.max), 'PX', ttl(kept_for))
    if is_tripped then
      call('ZREMRANGEBYSCORE', TRIPPED, '-inf', int(now))
      call('ZADD', TRIPPED, int(ends), guard.key)
      outlive(TRIPPED, guard.span)
    end
    if failures == guard.max then return 'tripped' end
  elseif outcome == 'succeeded' and was_probe and ends <= now then
    call('DEL', guard.state)
  end
end
