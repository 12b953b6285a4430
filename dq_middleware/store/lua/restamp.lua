-- Moves starts in rate limits' logs to when they really happened, for jobs that were slow to begin.
-- Starts granted in between move along, which keeps a log in order.
--
-- ARGV[4]  JSON [[GUARD, [[GRANTED_AT, STARTED_AT], ...]], ...], each guard's pairs in rising order

--include base
--include kinds

local function restamp(guard, starts)
  local log = read_log(guard)
  if not log then return end
  local first = last_bucket_where(guard, log, function(last) return last < starts[1][1] end) + 1
  local next_start, latest = 1, 0
  for index = first, log.closed do
    local last, before = bucket(guard, log, index)
    while starts[next_start] and starts[next_start][1] <= last do
      latest, next_start = max(latest, min(now, starts[next_start][2])), next_start + 1
    end
    if last < latest then
      write_bucket(guard, log, index, latest, before)
    elseif not starts[next_start] then
      break
    end
  end
  call('LSET', guard.state, '-1', log_tail(guard, log))
  call('PEXPIRE', guard.state, ttl(rate_span(guard) + guard.span / BUCKETS))
end

for _, item in ipairs(cjson.decode(ARGV[4])) do restamp(read_guard(item[1]), item[2]) end
return 'OK'
