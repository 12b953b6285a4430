-- Moves starts in rate limits' logs to when they really happened, for jobs that were slow to begin.
--
--arg limits  json  for each, its `rule`, and a sorted list for each field of LateStart

--include base
--include guards

local function count_until(times, count, time)
  while times[count + 1] and times[count + 1] <= time do count = count + 1 end
  return count
end

-- A start that was granted before a bucket and began in it, or after it, no longer counts as before it.
local function correct(guard, grants, starts, from_now)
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
for _, item in ipairs(args.limits) do correct(read_guard(item.rule), item.granted_at, item.by_grant, item.from_now) end
return with_receipt('OK')
