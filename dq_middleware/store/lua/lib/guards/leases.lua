-- Leases, which lapse unless their worker renews them. A guard's leases are a sorted set of holders, by expiry.
-- Each is also in a listing, as `RESOURCE MAX HOLDER`: in `leases`, or in `probes` if it is a circuit breaker's probe.
local holders = require('guards.holders')
local silences = require('guards.silences')
local units = require('call.units')

local leases = {}

function leases.key_of(guard)
  return guard.traits.is_exclusive and guard.resource or 'p:' .. guard.key
end

function leases.listed_as(guard, holder)
  local member = guard.resource .. (guard.max == 1 and ' 1 ' or string.format(' %d ', guard.max)) .. holder
  return guard.traits.is_exclusive and 'leases' or 'probes', member
end

function leases.write(ctx, guard, holder, span)
  local key, expiry, listing, member = leases.key_of(guard), units.int(ctx.now + span), leases.listed_as(guard, holder)
  -- Redis's own expiry goes on during a silence, so lease_listing.lua drops the lapsed ones instead.
  local kept_for = ctx:ttl(span + silences.LONGEST)
  ctx:call('ZADD', key, expiry, holder)
  ctx:call('PEXPIRE', key, kept_for)
  ctx:call('ZADD', listing, expiry, member)
  ctx:call('PEXPIRE', listing, kept_for)
  if not holders.is_caller(holder) or guard.kind ~= require('constants.Kind').SLOTS then return end
  -- callers/shares.lua counts the slots that callers have.
  local of_callers = 'caller-leases:' .. guard.resource
  ctx:call('ZREMRANGEBYSCORE', of_callers, '-inf', units.int(silences.lease_time(ctx)))
  ctx:call('ZADD', of_callers, expiry, holder)
  require('call.expiry').extend(ctx, of_callers, span)
end

function leases.is_live(ctx, guard, holder)
  local expiry = tonumber(ctx:call('ZSCORE', leases.key_of(guard), holder)) or 0
  return expiry > ctx.now or expiry > silences.lease_time(ctx)
end

-- Returns whether the lease was still live.
function leases.remove(ctx, guard, holder)
  local was_live, listing, member = leases.is_live(ctx, guard, holder), leases.listed_as(guard, holder)
  ctx:call('ZREM', leases.key_of(guard), holder)
  ctx:call('ZREM', listing, member)
  if (guard.release_after or 0) > 0 then ctx:call('ZREM', 'lease-ends', member) end
  if holders.is_caller(holder) then ctx:call('ZREM', 'caller-leases:' .. guard.resource, holder) end
  table.insert(ctx.freed, guard.resource)
  return was_live
end

-- If all `limit` leases are taken, returns when the first one lapses unless it is renewed.
function leases.full_until(ctx, guard, limit)
  local key = leases.key_of(guard)
  local count = ctx:call('ZCARD', key)
  guard.has_holders = count > 0
  if count < limit then return nil end
  local rank = units.int(limit - 1)
  local expiry = tonumber(ctx:call('ZREVRANGE', key, rank, rank, 'WITHSCORES')[2])
  -- Until the grace period is over, nobody knows whether such a holder is alive.
  guard.is_in_doubt = expiry <= ctx.now
  return silences.lapses_at(ctx, expiry)
end

function leases.take(ctx, guard, holder, span)
  silences.write_pulse(ctx, true)
  local lapsed_by = guard.has_holders and units.int(silences.lease_time(ctx))
  if lapsed_by and ctx:call('ZREMRANGEBYSCORE', leases.key_of(guard), '-inf', lapsed_by) > 0 then
    require('guards.lease_listing').drop_lapsed(ctx)
  end
  leases.write(ctx, guard, holder, span)
  return 'lease'
end

return leases
