-- Deduplication, which announce.lua decides when a job is sent. `u:KEY` is `JOB_ID UNTIL STAGE`, where the
-- stage is `sending` or `sent`. In a guard, `span` is the ttl, and `extra` is 1 if a start frees the key.

local deduplicate = {}

local function key_owner(guard)
  local owner, ends, stage = match(call('GET', guard.state) or '', '^(%S+) (%d+) (%a+)$')
  if owner and tonumber(ends) > now then return owner, stage end
end

local function free_key(guard, id)
  if key_owner(guard) == match(id, '^[^+]*') then call('DEL', guard.state) end
end

function deduplicate.check() end

function deduplicate.take(guard, _, _, job)
  if guard.extra == 1 then free_key(guard, job.id) end
  return 'n'
end

-- The job's id stands for the holder.
function deduplicate.settle(guard, _, id)
  free_key(guard, id)
end
