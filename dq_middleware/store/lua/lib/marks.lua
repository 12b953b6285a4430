-- What has held jobs up. format.py has the meanings of a job's marks.
--
-- hold-ups  sorted set of when each pause (by its control's field) and the last `outage` ended

--include pause_times

local HOLD_UPS = PREFIX .. 'hold-ups'

local function has_mark(job, mark)
  return string.find(job.marks, mark, 1, true) ~= nil
end

local function add_mark(job, mark)
  if not has_mark(job, mark) then job.marks = job.marks .. mark end
end

local function record_hold_up(cause, ends)
  local old = call('ZRANGEBYSCORE', HOLD_UPS, '-inf', int(now - 90 * DAY), 'LIMIT', '0', '100')
  if old[1] then
    call('ZREM', HOLD_UPS, unpack(old))
    call('HDEL', PAUSE_TIMES, unpack(old))
  end
  call('ZADD', HOLD_UPS, int(ends), cause)
  call('PEXPIRE', HOLD_UPS, ttl(90 * DAY))
end

-- Whether a pause or an outage has held the job up since that time.
local function was_held_up(job, since)
  for _, ended in ipairs(call('ZMSCORE', HOLD_UPS, 'outage', unpack(pause_fields(job)))) do
    if (tonumber(ended) or 0) >= since then return true end
  end
  return false
end

local function is_piled_up(job)
  return has_mark(job, Mark.PILED_UP) or was_held_up(job, job.is_new and job.place or job.since)
end
