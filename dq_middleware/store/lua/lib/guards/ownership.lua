-- Which job owns a Deduplicate key.
--
-- The guard's state is `JOB_ID UNTIL STAGE`, where the stage is `sending` or `sent`. Without a ttl, UNTIL is NEVER
-- while the waiting room has the job, and otherwise the time when its message would count as lost. If a migration has
-- renamed a key that a message still carries, the state under the old name is `renamed KEY`.
--
-- The copies are a sorted set of the owner's pending copies, by when each lapses. It exists once the message has been
-- enqueued again under its own id. The first copy is number 0.
local ids = require('call.ids')
local units = require('call.units')

local ownership = {}

local int = units.int

-- Returns the owner's `id`, `stage` and `ends`, or nothing if the key is free. It comes before the other functions.
function ownership.get(ctx, guard)
  local text = ctx:call('GET', guard.resource) or ''
  guard.renamed_to = text:match('^renamed (%S+)$')
  if guard.renamed_to then text = ctx:call('GET', 'u:' .. guard.renamed_to) or '' end
  guard.copies_key = 'copies:' .. (guard.renamed_to or guard.key)
  local id, ends, stage = text:match('^(%S+) (%d+) (%a+)$')
  return id and tonumber(ends) > ctx.now and {id = id, stage = stage, ends = tonumber(ends)} or nil
end

local function is_in_room(ctx, id)
  return ctx:call('HEXISTS', 'jobs', id) == 1 or require('call.bulk').count_with(ctx, 'resent', id .. '+') > 0
end

-- Like `get`, but leaves out an owner that will never run.
function ownership.get_pending(ctx, guard)
  local owner = ownership.get(ctx, guard)
  if not owner or require('logs.history').is_cancel_requested(ctx, owner.id) then return nil end
  return (owner.ends < units.NEVER or is_in_room(ctx, owner.id)) and owner or nil
end

function ownership.set(ctx, guard, id, ends, stage)
  local key = 'u:' .. (guard.renamed_to or guard.key)
  if ends <= ctx.now then
    ctx:call('DEL', key, ctx.prefix .. guard.copies_key, ctx.prefix .. guard.resource)
    return
  end
  ctx:call('SET', key, id .. ' ' .. int(ends) .. ' ' .. stage, 'PX', ctx:ttl(ends - ctx.now))
  if guard.renamed_to then ctx:call('PEXPIRE', guard.resource, ctx:ttl(ends - ctx.now)) end
end

-- When the last pending copy lapses, or nothing if there is none on record.
function ownership.last_copy_ends(ctx, guard)
  return tonumber(ctx:call('ZRANGE', guard.copies_key, '-1', '-1', 'WITHSCORES')[2])
end

function ownership.record_copy(ctx, guard, id, copy, ends, stage)
  ctx:call('ZADD', guard.copies_key, int(ends), int(copy))
  local last = ownership.last_copy_ends(ctx, guard)
  ctx:call('PEXPIRE', guard.copies_key, ctx:ttl(math.max(0, last - ctx.now)))
  ownership.set(ctx, guard, id, last, stage)
end

-- The key stays for as long as another copy of the job is pending.
function ownership.free(ctx, guard, job_id)
  local id, owner = ids.message_of(job_id), ownership.get(ctx, guard)
  if not owner then return ownership.set(ctx, guard, id, ctx.now) end
  if owner.id ~= id then return end
  ctx:call('ZREM', guard.copies_key, int(guard.copy))
  ownership.set(ctx, guard, id, ownership.last_copy_ends(ctx, guard) or ctx.now, 'sent')
end

-- Has a job that a worker has in hand keep its key until `ends`. The key may be free: after a crash, or if the
-- sender lost Redis halfway.
function ownership.keep(ctx, guard, job_id, ends)
  local id, owner = ids.message_of(job_id), ownership.get(ctx, guard)
  if ends <= ctx.now or (owner and (owner.id ~= id or owner.ends == ends)) then return end
  if not owner and guard.frees_at_start then return end
  if not owner then ctx:call('DEL', guard.copies_key) end
  if guard.copy > 0 or ownership.last_copy_ends(ctx, guard) then
    return ownership.record_copy(ctx, guard, id, guard.copy, ends, 'sent')
  end
  ownership.set(ctx, guard, id, ends, 'sent')
end

return ownership
