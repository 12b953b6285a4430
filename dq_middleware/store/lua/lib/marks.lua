-- What is known of a job beyond its record. Format 1 has no place for these, and its first release ignores them.
--
-- marks:ROUTE     hash of `JOB_ID -> MARKS`. format.py has their meanings.
-- expiries:ROUTE  sorted set of job ids, by when each is past its max_age
-- hold-ups        sorted set of when each pause (by its control's field) and the last `outage` ended

local HOLD_UPS = PREFIX .. 'hold-ups'
-- These keys go with their last job. The expiry is for when a worker that does not know them ends that job.
local MARKS_TTL = ttl(3650 * DAY)

local function marks_of(job)
  job.marks = job.marks or call('HGET', PREFIX .. 'marks:' .. job.route, job.id) or ''
  return job.marks
end

local function save_marks(job)
  local key = PREFIX .. 'marks:' .. job.route
  if job.marks == '' then return job.is_new or call('HDEL', key, job.id) end
  call('HSET', key, job.id, job.marks)
  call('PEXPIRE', key, MARKS_TTL)
end

-- The caller then saves the marks.
local function add_mark(job, mark)
  if not string.find(marks_of(job), mark, 1, true) then job.marks = job.marks .. mark end
end

local function record_hold_up(cause, ends)
  call('ZREMRANGEBYSCORE', HOLD_UPS, '-inf', int(now - 90 * DAY))
  call('ZADD', HOLD_UPS, int(ends), cause)
  call('PEXPIRE', HOLD_UPS, ttl(90 * DAY))
end

-- Whether a pause or an outage has held the job up since that time.
local function was_held_up(job, since)
  local causes = {'outage', 'actor:' .. actor_of(job.route)}
  for index, guard in ipairs(job.guards) do causes[index + 2] = 'pause:' .. guard.key end
  for _, ended in ipairs(call('ZMSCORE', HOLD_UPS, unpack(causes))) do
    if (tonumber(ended) or 0) >= since then return true end
  end
  return false
end

local function is_piled_up(job)
  return string.find(marks_of(job), Mark.PILED_UP, 1, true) or was_held_up(job, job.is_new and job.place or job.since)
end
