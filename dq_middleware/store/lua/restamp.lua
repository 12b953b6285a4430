-- Moves starts in rate limits' logs to when they really happened, for jobs that were slow to begin.
--
-- ARGV[4]  JSON [[GUARD, [GRANTED_AT, BY_GRANT, FROM_NOW]], ...]: a sorted list of each field of LateStart

--include base
--include kinds

local function count_until(times, count, time)
  while times[count + 1] and times[count + 1] <= time do count = count + 1 end
  return count
end

-- A start that was granted before a bucket and began in it, or after it, no longer counts as before it.
local function restamp(guard, grants, starts, from_now)
  local log = read_log(guard)
  if not log then return end
  for index, grant in ipairs(grants) do starts[index] = max(grant, min(starts[index], now + from_now[index])) end
  local first = min(log.closed, last_bucket_where(guard, log, function(last) return last < grants[1] end) + 1)
  local granted, started, earlier_last, lowest = 0, 0, bucket(guard, log, first)
  for index = first + 1, log.closed do
    granted, started = count_until(grants, granted, earlier_last), count_until(starts, started, earlier_last)
    if started == #starts then break end
    local last, before = bucket(guard, log, index)
    earlier_last, lowest = last, max(lowest, before - (granted - started) * guard.cost)
    if lowest < before then write_bucket(guard, log, index, last, lowest) end
  end
  log.last = max(log.last, min(now, starts[#starts]))
  call('LSET', guard.state, '-1', log_tail(guard, log))
  call('PEXPIRE', guard.state, ttl(rate_span(guard) + guard.span / BUCKETS))
end

if earlier_reply() then return 'OK' end
for _, item in ipairs(cjson.decode(ARGV[4])) do restamp(read_guard(item[1]), unpack(item[2])) end
return with_receipt('OK')
