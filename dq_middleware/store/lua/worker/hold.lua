-- Lets no job start on these rate-limit keys for a time. A longer hold stands.
--
--arg keys  json
--arg span  duration

--include base

local span = args.span
for _, name in ipairs(args.keys) do
  local key = PREFIX .. 'hold:' .. name
  if (tonumber(call('GET', key)) or 0) < now + span then call('SET', key, int(now + span), 'PX', ttl(span)) end
end
return 'OK'
