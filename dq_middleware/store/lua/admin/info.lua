-- Returns INFO's text on its identity, memory, persistence and replicas, from the server that has the namespace.
-- It is empty where an ACL forbids INFO, or the server has none.
require('call.context').open_in_any_format(args)
local text = ''
for _, section in ipairs({'server', 'memory', 'persistence', 'replication'}) do
  local is_told, reply = pcall(redis.call, 'INFO', section)
  if is_told then text = text .. reply end
end
return text
