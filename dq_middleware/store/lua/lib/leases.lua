-- Leases, which lapse unless their worker renews them. A guard's leases are a sorted set of holders, by expiry.
-- A holder is `FENCE JOB_ID ROUTE WORKER`. `held` lists those of exclusive guards as `RESOURCE MAX HOLDER`, by expiry.
-- `room:caller-leases:RESOURCE` repeats the slots that were taken with `acquire`.

local HELD = PREFIX .. 'held'
-- It ends the JOB_ID of a lease that was taken with `acquire`.
local CALLER_SUFFIX = '+acquire'

local function is_callers(holder)
  return string.find(holder, CALLER_SUFFIX .. ' ', 1, true) ~= nil
end

local function caller_leases_key(guard)
  return PREFIX .. Key.ROOM .. 'caller-leases:' .. guard.resource
end

local function holders_key(guard)
  local own_prefix = KINDS[guard.kind].lease_prefix
  return own_prefix and PREFIX .. own_prefix .. guard.key or guard.state
end

local function held_member(guard, holder)
  return guard.resource .. (guard.max == 1 and ' 1 ' or format(' %d ', guard.max)) .. holder
end

-- Workers may differ in their lease, and a short one must not cut a long one off.
local function outlive(key, span)
  if call('PTTL', key) * 1000 < span + (clock_is_set and DAY or SECOND) then call('PEXPIRE', key, ttl(span * 2)) end
end

local function set_lease(guard, holder, span)
  local key, expiry = holders_key(guard), int(now + span)
  call('ZADD', key, expiry, holder)
  if guard.has_holders == false then call('PEXPIRE', key, ttl(span)) else outlive(key, span) end
  if KINDS[guard.kind].is_exclusive then
    call('ZADD', HELD, expiry, held_member(guard, holder))
    outlive(HELD, span)
  end
  if guard.kind == Kind.SLOTS and is_callers(holder) then
    call('ZREMRANGEBYSCORE', caller_leases_key(guard), '-inf', int(now))
    call('ZADD', caller_leases_key(guard), expiry, holder)
    outlive(caller_leases_key(guard), span)
  end
end

local function holds_lease(guard, holder)
  return (tonumber(call('ZSCORE', holders_key(guard), holder)) or 0) > now
end

-- Returns whether the lease was still live.
local function end_lease(guard, holder)
  local was_live = holds_lease(guard, holder)
  call('ZREM', holders_key(guard), holder)
  if KINDS[guard.kind].is_exclusive then call('ZREM', HELD, held_member(guard, holder)) end
  if guard.kind == Kind.SLOTS and is_callers(holder) then call('ZREM', caller_leases_key(guard), holder) end
  notify(guard)
  return was_live
end

-- If all `limit` leases are taken, returns when the first one lapses unless it is renewed.
local function leases_full(guard, limit)
  local key = holders_key(guard)
  local count = call('ZCARD', key)
  guard.has_holders = count > 0
  if count < limit then return nil end
  local rank = int(limit - 1)
  local expiry = tonumber(call('ZREVRANGE', key, rank, rank, 'WITHSCORES')[2])
  if expiry > now then return expiry end
end

local function take_lease(guard, holder, span)
  if guard.has_holders and call('ZREMRANGEBYSCORE', holders_key(guard), '-inf', int(now)) > 0 then
    call('ZREMRANGEBYSCORE', HELD, '-inf', int(now))
  end
  set_lease(guard, holder, span)
  return 'lease'
end

local function held_by_same_message(guard, job)
  local id = ' ' .. match(job.id, '^[^+]*') .. ' '
  for _, holder in ipairs(call('ZRANGEBYSCORE', guard.state, '(' .. int(now), '+inf')) do
    if string.find(holder, id, 1, true) then return true end
  end
end

-- A message that comes back after a crash finds its own lease. To skip it would lose the job, so it waits.
local function action_when_full(guard, job)
  local gives_up = guard.action == Action.SKIP or guard.action == Action.FAIL
  return gives_up and held_by_same_message(guard, job) and Action.WAIT or nil
end

local function settle_lease(guard, settlement)
  if not end_lease(guard, settlement.holder) then return 'lost' end
end

local function describe_leases(guard, row, limit)
  row.used, row.configured_max = call('ZCOUNT', guard.state, '(' .. int(now), '+inf'), guard.max
  row.max = limit or guard.max
  -- A lock's next job may have its lease already.
  if guard.kind == Kind.LOCK then row.used = min(row.used, 1) end
  if guard.max > 0 and row.used >= row.max then row.state = 'full' end
end
