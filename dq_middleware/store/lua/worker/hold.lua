-- Lets no job start on the keys of these rate limits for a time, and lowers the adaptive ones. A longer hold stands.
--
--arg starts  list      `{rule, granted_at}` for each start that the provider has refused
--arg span    duration

--include base
--include guards

for _, start in ipairs(args.starts) do
  local guard, ends = read_guard(start.rule), now + args.span
  local key = PREFIX .. 'hold:' .. guard.key
  if (tonumber(call('GET', key)) or 0) < ends then call('SET', key, int(ends), 'PX', ttl(args.span)) end
  if guard.extra >= 2 then
    rate.check(guard)
    local log = read_log(guard)
    lower_limit(guard, start.granted_at, log and cost_in_window(guard, log) or 0, ends)
  end
end
return 'OK'
