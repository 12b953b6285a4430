-- Lets no job start on these rate-limit keys for a time. A longer hold stands.
--
-- ARGV[4]  how long          ARGV[5..]  the keys

--include base

local span = tonumber(ARGV[4])
for index = 5, #ARGV do
  local key = V .. 'hold:' .. ARGV[index]
  if (tonumber(call('GET', key)) or 0) < now + span then call('SET', key, int(now + span), 'PX', ttl(span)) end
end
return 'OK'
