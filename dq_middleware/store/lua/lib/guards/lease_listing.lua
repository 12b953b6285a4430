-- Goes through leases without knowing their guards or their holders.
local Action = require('constants.Action')
local holders = require('guards.holders')
local ids = require('call.ids')
local leases = require('guards.leases')
local silences = require('guards.silences')
local units = require('call.units')

local lease_listing = {NAMES = {'leases', 'probes'}}

-- Returns as much of the guard as a listing's member has, and the holder.
function lease_listing.decode(member)
  local kind, key, limit, holder = member:match('^(%l):(%S+) (%d+) (.+)$')
  if not (kind and require('constants.Kind').ALL:find(kind, 1, true)) then return nil end
  local traits = require('traits.' .. kind)
  return {kind = kind, key = key, resource = kind .. ':' .. key, max = tonumber(limit), traits = traits}, holder
end

function lease_listing.drop_lapsed(ctx)
  local lapsed_by = units.int(silences.lease_time(ctx))
  for _, listing in ipairs(lease_listing.NAMES) do
    for _, member in ipairs(ctx:call('ZRANGEBYSCORE', listing, '-inf', lapsed_by, 'LIMIT', '0', '200')) do
      local guard, holder = lease_listing.decode(member)
      if guard then ctx:call('ZREM', leases.key_of(guard), holder) end
      ctx:call('ZREM', listing, member)
    end
  end
end

function lease_listing.count_live(ctx, key)
  return ctx:call('ZCOUNT', key, '(' .. units.int(silences.lease_time(ctx)), '+inf')
end

function lease_listing.live_holders(ctx, guard)
  return ctx:call('ZRANGEBYSCORE', guard.resource, '(' .. units.int(silences.lease_time(ctx)), '+inf')
end

-- A message that comes back after a crash finds its own lease. To skip it would lose the job, so it waits.
-- So does a job whose holder may be dead, or may not be running.
function lease_listing.action_when_full(ctx, guard, job)
  if guard.action ~= Action.SKIP and guard.action ~= Action.FAIL then return nil end
  if guard.is_in_doubt then return Action.WAIT end
  local live = lease_listing.live_holders(ctx, guard)
  if require('guards.tentative').is_among(ctx, live) then return Action.WAIT end
  for _, holder in ipairs(live) do
    if holders.decode(holder).job_id == ids.message_of(job.id) then return Action.WAIT end
  end
end

return lease_listing
