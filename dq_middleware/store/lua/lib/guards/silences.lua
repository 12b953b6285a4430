-- Keeps leases and claims from lapsing while nobody could renew them. Workers call Redis all the time, so a long
-- silence means that Redis was away or that its clock has jumped. A grace period of one lease follows, during which
-- the lease time stands still at the start of the silence. A lease or a claim is live if it ends after the lease time.
--
-- The pulse is `AT LEASE SILENT_SINCE GRACE_ENDS`. AT is the last call that had a lease to give, and LEASE is that
-- lease. It is 0 once only refused callers of `acquire` have come since a silence: they may come as seldom as they
-- like, and must not keep a dead holder's lease alive.
local units = require('call.units')

-- Leases outlast an outage of up to LONGEST.
local silences = {LONGEST = 30 * units.DAY}

local function has_holders_after(ctx, time)
  for _, listing in ipairs({'leases', 'probes'}) do
    if ctx:call('ZCOUNT', listing, '(' .. units.int(time), '+inf') > 0 then return true end
  end
  return ctx:call('EXISTS', 'claims') == 1
end

local function read_pulse(ctx)
  -- A test moves its clock in order to let time pass.
  local stored = not ctx.is_clock_set and ctx.stored_pulse or ''
  local at, lease, silent_since, grace_ends = stored:match('^(%d+) (%d+) (%d+) (%d+)$')
  local pulse = {
    at = tonumber(at) or 0, lease = tonumber(lease) or 0, silent_since = tonumber(silent_since) or 0,
    grace_ends = tonumber(grace_ends) or 0,
  }
  ctx.pulse = pulse
  -- A silence is longer than a worker's poll, and shorter than what a holder always has left of its lease.
  if pulse.lease == 0 or ctx.now - pulse.at <= math.max(units.SECOND, pulse.lease / 2) then return pulse end
  local since = pulse.at < pulse.grace_ends and pulse.silent_since or pulse.at
  if has_holders_after(ctx, since) then
    pulse.silent_since, pulse.grace_ends = since, ctx.now + math.max(pulse.lease, ctx.args.lease or 0)
  end
  pulse.lease = 0
  return pulse
end

function silences.lease_time(ctx)
  local pulse = ctx.pulse or read_pulse(ctx)
  return ctx.now < pulse.grace_ends and math.min(ctx.now, pulse.silent_since) or ctx.now
end

-- When a lease that ends at `expiry` lapses unless it is renewed. Returns nothing if it has lapsed.
function silences.lapses_at(ctx, expiry)
  local lease_time = silences.lease_time(ctx)
  if expiry <= lease_time then return nil end
  return lease_time < ctx.now and math.max(expiry, ctx.pulse.grace_ends) or expiry
end

-- `will_call_again` is true for a worker, and for a process that holds a lease.
function silences.write_pulse(ctx, will_call_again)
  local pulse, now = ctx.pulse or read_pulse(ctx), ctx.now
  local is_fresh = now >= pulse.at and now - pulse.at < units.SECOND / 5 and (pulse.lease > 0 or not will_call_again)
  if is_fresh or ctx.is_clock_set then return end
  pulse.at, pulse.lease = now, will_call_again and ctx.args.lease or pulse.lease
  local text = string.format('%d %d %d %d', now, pulse.lease, pulse.silent_since, pulse.grace_ends)
  ctx:call('SET', 'pulse', text, 'PX', ctx:ttl(silences.LONGEST))
end

return silences
