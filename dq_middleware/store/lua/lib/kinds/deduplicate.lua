-- Deduplication. It is decided when a job is sent, so a job that reaches a worker is never refused.
local ownership = require('guards.ownership')
local Pending = require('constants.Pending')
local units = require('call.units')

local deduplicate = {}

local min, NEVER = math.min, units.NEVER
-- How long a sender has from taking the key until the broker has the message.
local SENDING_SPAN = 5 * units.SECOND

local function key_ends_in_room(guard)
  return guard.ttl == 0 and guard.expires_at > 0 and NEVER or guard.expires_at
end

function deduplicate.check() end

-- A job that runs is past the reach of max_age, so it has its key for the whole ttl.
function deduplicate.take(ctx, guard, job)
  local ends, lost_at = job.is_new and guard.expires_at or key_ends_in_room(guard), ctx.now + Pending.LOST_AFTER
  local is_old = guard.ttl == 0 and ends > 0 and ends < lost_at - 3600 * units.SECOND
  ownership.keep(ctx, guard, job.id, is_old and lost_at or ends)
  return 'nothing'
end

-- The job's id stands for the holder.
function deduplicate.settle(ctx, guard, settlement)
  ownership.free(ctx, guard, settlement.holder)
end

function deduplicate.describe(ctx, guard, row)
  local owner = ownership.get_pending(ctx, guard)
  if not owner or (guard.renamed_to and guard.expires_at == 0) then return end
  row.owner, row.state, row.used, row.max, row.configured_max = owner.id, 'pending', 1, 1, 1
end

function deduplicate.refusal_of_send(ctx, guard, send)
  guard.owner = ownership.get_pending(ctx, guard)
  if guard.owner and guard.owner.id ~= send.id then
    return {verdict = guard.owner.stage == 'sent' and 'duplicate' or 'busy', owner = guard.owner.id}
  end
end

-- The guard's `copy` is the number to use if the job has its key already, or has had one before.
function deduplicate.reserve_send(ctx, guard, send)
  local owner, ends = guard.owner, ctx.now + SENDING_SPAN
  local stage = owner and owner.stage or 'sending'
  if not owner then
    ownership.set(ctx, guard, send.id, ends, stage)
    ctx:call('DEL', guard.copies_key)
  end
  if guard.copy == 0 or (stage ~= 'sent' and not guard.had_key) then return 'copy', 0 end
  if stage == 'sent' and not ownership.last_copy_ends(ctx, guard) then
    ownership.record_copy(ctx, guard, send.id, 0, owner.ends, stage)
  end
  ownership.record_copy(ctx, guard, send.id, guard.copy, ends, stage)
  return 'copy', guard.copy
end

function deduplicate.confirm_send(ctx, guard, send)
  local owner = ownership.get(ctx, guard)
  if not owner or owner.id ~= send.id then return end
  -- A job that will be too old to run stands for no other.
  local ends = send.lifetime > send.delay and min(guard.expires_at, ctx.now + send.lifetime) or ctx.now
  if guard.copy == 0 then
    if owner.stage == 'sending' then ownership.set(ctx, guard, send.id, ends, 'sent') end
  elseif (tonumber(ctx:call('ZSCORE', guard.copies_key, units.int(guard.copy))) or NEVER) < NEVER then
    ownership.record_copy(ctx, guard, send.id, guard.copy, ends, 'sent')
  end
end

function deduplicate.undo_send(ctx, guard, send)
  local owner = ownership.get(ctx, guard)
  if guard.copy > 0 or (owner and owner.stage == 'sending') then ownership.free(ctx, guard, send.id) end
end

function deduplicate.extend_for_retry(ctx, guard, send)
  ownership.keep(ctx, guard, send.id, ctx.now + min(send.lifetime, send.delay + Pending.LOST_AFTER))
end

function deduplicate.record_entry(ctx, guard, job, due_at)
  local too_old_at = job.expires_at or NEVER
  if too_old_at > due_at then ownership.keep(ctx, guard, job.id, min(key_ends_in_room(guard), too_old_at)) end
end

function deduplicate.record_end(ctx, guard, job, outcome)
  if outcome.frees_keys then return ownership.free(ctx, guard, job.id) end
  -- The job may go on to the broker, which can lose it.
  local owner = guard.ttl == 0 and ownership.get(ctx, guard)
  if owner and owner.ends == NEVER then ownership.keep(ctx, guard, job.id, ctx.now + Pending.LOST_AFTER) end
end

return deduplicate
