-- Deduplication, which announce.lua decides when a job is sent.
--
-- u:KEY       `JOB_ID UNTIL STAGE`, where the stage is `sending` or `sent`
-- copies:KEY  sorted set of the owner's pending copies, by when each lapses. It exists once the message has been
--             enqueued again under its own id. The first copy is number 0.
--
-- In a guard, `span` is the ttl, `max` the time when it runs out (0 if unknown), `cost` the copy's number, and
-- `extra` is 1 if the job's start frees the key.
--
-- With a `span` of 0 there is no ttl. UNTIL is then NEVER while the waiting room has the job, and otherwise the time
-- when its message would count as lost. `max` is the first such time, or 0 if the job does not own the key.

local deduplicate = {}

local function copies_key(guard)
  return PREFIX .. 'copies:' .. guard.key
end

local function key_owner(guard)
  local owner, ends, stage = match(call('GET', guard.state) or '', '^(%S+) (%d+) (%a+)$')
  if owner and tonumber(ends) > now then return owner, stage, tonumber(ends) end
end

local function is_in_room(id)
  if call('HEXISTS', PREFIX .. Key.ROOM .. 'jobs', id) == 1 then return true end
  return call('ZLEXCOUNT', PREFIX .. Key.ROOM .. 'resent', '[' .. id .. '+', '(' .. id .. ',') > 0
end

-- Like key_owner, but leaves out an owner that will never run.
local function pending_owner(guard)
  local owner, stage, ends = key_owner(guard)
  if owner and not is_cancel_requested(owner) and (ends < NEVER or is_in_room(owner)) then return owner, stage, ends end
end

local function own_key(guard, id, ends, stage)
  if ends <= now then return call('DEL', guard.state, copies_key(guard)) end
  call('SET', guard.state, id .. ' ' .. int(ends) .. ' ' .. stage, 'PX', ttl(ends - now))
end

-- When the last pending copy lapses, or nothing if there is none on record.
local function last_copy_ends(guard)
  return tonumber(call('ZRANGE', copies_key(guard), '-1', '-1', 'WITHSCORES')[2])
end

local function record_copy(guard, id, copy, ends, stage)
  call('ZADD', copies_key(guard), int(ends), int(copy))
  local last = last_copy_ends(guard)
  call('PEXPIRE', copies_key(guard), ttl(max(0, last - now)))
  own_key(guard, id, last, stage or 'sent')
end

-- The key stays for as long as another copy of the job is pending.
local function free_key(guard, job_id)
  local id, owner = match(job_id, '^[^+]*'), key_owner(guard)
  if not owner then return own_key(guard, id, now) end
  if owner ~= id then return end
  call('ZREM', copies_key(guard), int(guard.cost))
  own_key(guard, id, last_copy_ends(guard) or now, 'sent')
end

-- Has a job that a worker has in hand keep its key until `ends`. The key may be free: after a crash, or if the
-- sender lost Redis halfway.
local function keep_key(guard, job_id, ends)
  local id, owner, _, was = match(job_id, '^[^+]*'), key_owner(guard)
  if ends <= now or (owner and (owner ~= id or was == ends)) or (not owner and guard.extra == 1) then return end
  if not owner then call('DEL', copies_key(guard)) end
  if guard.cost > 0 or last_copy_ends(guard) then return record_copy(guard, id, guard.cost, ends) end
  own_key(guard, id, ends, 'sent')
end

-- When the key of a job that is in the waiting room lapses.
local function key_ends_in_room(guard)
  return guard.span == 0 and guard.max > 0 and NEVER or guard.max
end

-- For a job that leaves the waiting room and may go on to the broker.
local function limit_endless_key(guard, job_id)
  if guard.span == 0 and select(3, key_owner(guard)) == NEVER then keep_key(guard, job_id, now + Pending.LOST_AFTER) end
end

function deduplicate.check() end

-- A job that runs is past the reach of max_age, so it has its key for the whole ttl.
function deduplicate.take(guard, job)
  local ends = job.is_new and guard.max or key_ends_in_room(guard)
  local is_old = guard.span == 0 and ends > 0 and ends < now + Pending.LOST_AFTER - 3600 * SECOND
  keep_key(guard, job.id, is_old and now + Pending.LOST_AFTER or ends)
  return 'nothing'
end

-- The job's id stands for the holder.
function deduplicate.settle(guard, settlement)
  free_key(guard, settlement.holder)
end

function deduplicate.describe(guard, row)
  row.owner = pending_owner(guard)
  if row.owner then row.state, row.used, row.max, row.configured_max = 'pending', 1, 1, 1 end
end
