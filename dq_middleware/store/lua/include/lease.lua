-- Locks (`l:KEY`), slots (`c:KEY`) and a circuit breaker's probe (`p:KEY`): sorted sets of holders by expiry.
-- A holder is `FENCE JOB_ID ROUTE WORKER`. `held` lists locks and slots as `RESOURCE MAX HOLDER`, by expiry.

local lease = {}
local HELD = V .. 'held'

local function holders_key(guard)
  return guard.kind == 't' and V .. 'p:' .. guard.key or guard.state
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
  if guard.kind ~= 't' then
    call('ZADD', HELD, expiry, held_member(guard, holder))
    outlive(HELD, span)
  end
end

local function holds_lease(guard, holder)
  return (tonumber(call('ZSCORE', holders_key(guard), holder)) or 0) > now
end

-- Returns whether the lease was still live.
local function end_lease(guard, holder)
  local was_live = holds_lease(guard, holder)
  call('ZREM', holders_key(guard), holder)
  if guard.kind ~= 't' then call('ZREM', HELD, held_member(guard, holder)) end
  poke(guard)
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
end

local function held_by_same_message(guard, job)
  local id = ' ' .. match(job.id, '^[^+]*') .. ' '
  for _, holder in ipairs(call('ZRANGEBYSCORE', guard.state, '(' .. int(now), '+inf', 'LIMIT', '0', '1000')) do
    if string.find(holder, id, 1, true) then return true end
  end
end

function lease.check(guard, job)
  if guard.held then return nil end
  local ends, limit
  if guard.kind == 'c' then ends, limit = changed_max(guard.key, 'slots') end
  local due = limit == 0 and ends or leases_full(guard, limit or guard.max)
  if not due then return nil end
  -- A message that comes back after a crash finds its own lock. To skip it would lose the job.
  local must_wait = (guard.action == 's' or guard.action == 'f') and held_by_same_message(guard, job)
  return min(due, ends or NEVER), must_wait and 'w' or nil
end

function lease.take(guard, holder, span)
  if guard.over then return 'n' end
  take_lease(guard, holder(), guard.span > 0 and min(span, guard.span) or span)
  return 'l'
end

function lease.settle(guard, _, holder)
  if not end_lease(guard, holder) then return 'lost' end
end
