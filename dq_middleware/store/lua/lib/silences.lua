-- Keeps leases and claims from lapsing while nobody could renew them. Workers call Redis all the time, so a long
-- silence means that Redis was away or that its clock has jumped. A grace period of one lease follows, during which
-- `lease_time` stands still at the start of the silence. A lease or a claim is live if it ends after `lease_time`.
--
-- room:pulse  `AT LEASE SILENT_SINCE GRACE_ENDS`. AT is the last call that had a lease to give, and LEASE is that
--             lease. It is 0 once only refused callers of `acquire` have come since a silence: they may come as
--             seldom as they like, and must not keep a dead holder's lease alive.

local PULSE_INTERVAL = SECOND / 5
local HELD, PROBES = PREFIX .. 'held', PREFIX .. Key.ROOM .. 'probes'
local pulse = {at = 0, lease = 0, silent_since = 0, grace_ends = 0}

-- It is longer than a worker's poll, and shorter than what a holder always has left of its lease.
local function is_silence(span, lease)
  return span > max(SECOND, lease / 2)
end

local function has_holders_after(time)
  for _, listing in ipairs({HELD, PROBES}) do
    if call('ZCOUNT', listing, '(' .. int(time), '+inf') > 0 then return true end
  end
  return call('EXISTS', PREFIX .. Key.ROOM .. 'claimed') == 1
end

local function read_pulse()
  local at, lease, silent_since, grace_ends = match(stored_pulse or '', '^(%d+) (%d+) (%d+) (%d+)$')
  -- A test moves its clock in order to let time pass.
  if not at or clock_is_set then return end
  pulse.at, pulse.lease = tonumber(at), tonumber(lease)
  pulse.silent_since, pulse.grace_ends = tonumber(silent_since), tonumber(grace_ends)
  if pulse.lease == 0 or not is_silence(now - pulse.at, pulse.lease) then return end
  local since = pulse.at < pulse.grace_ends and pulse.silent_since or pulse.at
  if has_holders_after(since) then
    pulse.silent_since, pulse.grace_ends = since, now + max(pulse.lease, args.lease or 0)
  end
  pulse.lease = 0
end

-- `will_call_again` is true for a worker, and for a process that holds a lease.
local function write_pulse(will_call_again)
  local is_fresh = now >= pulse.at and now - pulse.at < PULSE_INTERVAL and (pulse.lease > 0 or not will_call_again)
  if is_fresh or clock_is_set then return end
  pulse.at, pulse.lease = now, will_call_again and args.lease or pulse.lease
  local text = format('%d %d %d %d', now, pulse.lease, pulse.silent_since, pulse.grace_ends)
  call('SET', PULSE_KEY, text, 'PX', ttl(LONGEST_SILENCE))
end

read_pulse()
local lease_time = now < pulse.grace_ends and min(now, pulse.silent_since) or now

-- When a lease that is live, and ends at `expiry`, lapses unless it is renewed.
local function lapses_at(expiry)
  return lease_time < now and max(expiry, pulse.grace_ends) or expiry
end
