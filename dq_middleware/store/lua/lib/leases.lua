-- Leases, which lapse unless their worker renews them. A guard's leases are a sorted set of holders, by expiry.
-- A holder is `FENCE JOB_ID ROUTE WORKER`. `held` lists those of exclusive guards as `RESOURCE MAX HOLDER`, by expiry.
-- `room:probes` lists the leases of circuit breakers' probes in the same way. Operators do not see those as locks.
-- `room:caller-leases:RESOURCE` repeats the slots that were taken with `acquire`.
-- `room:lease-ends` has the members of `held` that have a release_after, by when that passes.

--include silences

local LEASE_ENDS, VOUCHED = PREFIX .. Key.ROOM .. 'lease-ends', PREFIX .. Key.ROOM .. 'vouched'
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

local function listing_key(guard)
  return KINDS[guard.kind].is_exclusive and HELD or PROBES
end

local function held_member(guard, holder)
  return guard.resource .. (guard.max == 1 and ' 1 ' or format(' %d ', guard.max)) .. holder
end

-- Returns the guard and the holder.
local function parse_held(member)
  local kind, key, limit, holder = match(member, '^(%l):(%S+) (%d+) (.+)$')
  return holder and read_guard({kind, Action.WAIT, key, 0, tonumber(limit)}), holder
end

-- Workers may differ in their lease, and a short one must not cut a long one off.
local function outlive(key, span)
  if call('PTTL', key) * 1000 < span + (clock_is_set and DAY or SECOND) then call('PEXPIRE', key, ttl(span * 2)) end
end

local function set_lease(guard, holder, span)
  local key, listing, expiry = holders_key(guard), listing_key(guard), int(now + span)
  -- Redis's own expiry goes on during a silence, so `drop_lapsed_leases` tidies up instead.
  local kept_for = ttl(span + LONGEST_SILENCE)
  call('ZADD', key, expiry, holder)
  call('PEXPIRE', key, kept_for)
  call('ZADD', listing, expiry, held_member(guard, holder))
  call('PEXPIRE', listing, kept_for)
  if guard.kind == Kind.SLOTS and is_callers(holder) then
    call('ZREMRANGEBYSCORE', caller_leases_key(guard), '-inf', int(lease_time))
    call('ZADD', caller_leases_key(guard), expiry, holder)
    outlive(caller_leases_key(guard), span)
  end
end

local function holds_lease(guard, holder)
  return (tonumber(call('ZSCORE', holders_key(guard), holder)) or 0) > lease_time
end

local function remove_lease(guard, holder)
  call('ZREM', holders_key(guard), holder)
  call('ZREM', listing_key(guard), held_member(guard, holder))
  if guard.kind == Kind.LOCK and guard.span > 0 then call('ZREM', LEASE_ENDS, held_member(guard, holder)) end
  if guard.kind == Kind.SLOTS and is_callers(holder) then call('ZREM', caller_leases_key(guard), holder) end
end

-- Returns whether the lease was still live.
local function end_lease(guard, holder)
  local was_live = holds_lease(guard, holder)
  remove_lease(guard, holder)
  notify(guard)
  return was_live
end

local function drop_lapsed_leases()
  for _, listing in ipairs({HELD, PROBES}) do
    for _, member in ipairs(call('ZRANGEBYSCORE', listing, '-inf', int(lease_time), 'LIMIT', '0', '200')) do
      local guard, holder = parse_held(member)
      if guard then call('ZREM', holders_key(guard), holder) end
      call('ZREM', listing, member)
    end
  end
end

-- Records when the lease must end, for a companion that renews it (vouch.lua).
local function limit_lease(guard, holder, span)
  call('ZREMRANGEBYSCORE', LEASE_ENDS, '-inf', int(now - DAY))
  call('ZADD', LEASE_ENDS, int(now + span), held_member(guard, holder))
  outlive(LEASE_ENDS, span + args.lease)
end

-- If all `limit` leases are taken, returns when the first one lapses unless it is renewed.
local function leases_full(guard, limit)
  local key = holders_key(guard)
  local count = call('ZCARD', key)
  guard.has_holders = count > 0
  if count < limit then return nil end
  local rank = int(limit - 1)
  local expiry = tonumber(call('ZREVRANGE', key, rank, rank, 'WITHSCORES')[2])
  -- Until the grace period is over, nobody knows whether such a holder is alive.
  guard.is_in_doubt = expiry <= now
  if expiry > lease_time then return lapses_at(expiry) end
end

local function take_lease(guard, holder, span)
  if guard.has_holders and call('ZREMRANGEBYSCORE', holders_key(guard), '-inf', int(lease_time)) > 0 then
    drop_lapsed_leases()
  end
  set_lease(guard, holder, span)
  write_pulse(true)
  return 'lease'
end

local function held_by_same_message(guard, job)
  local id = ' ' .. match(job.id, '^[^+]*') .. ' '
  for _, holder in ipairs(call('ZRANGEBYSCORE', guard.state, '(' .. int(lease_time), '+inf')) do
    if string.find(holder, id, 1, true) then return true end
  end
end

-- A message that comes back after a crash finds its own lease. To skip it would lose the job, so it waits.
-- So does a job whose holder may be dead.
local function action_when_full(guard, job)
  local gives_up = guard.action == Action.SKIP or guard.action == Action.FAIL
  return gives_up and (guard.is_in_doubt or held_by_same_message(guard, job)) and Action.WAIT or nil
end

local function settle_lease(guard, settlement)
  if not end_lease(guard, settlement.holder) then return 'lost' end
end

local function describe_leases(guard, row, limit)
  row.used, row.configured_max = call('ZCOUNT', guard.state, '(' .. int(lease_time), '+inf'), guard.max
  row.max = limit or guard.max
  -- A lock's next job may have its lease already.
  if guard.kind == Kind.LOCK then row.used = min(row.used, 1) end
  if guard.max > 0 and row.used >= row.max then row.state = 'full' end
end
