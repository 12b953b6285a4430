-- Returns INFO's text on memory and persistence, from the server that has the namespace.
-- It is empty where an ACL forbids INFO, or the server has none.

--include base

local text = ''
for _, section in ipairs({'memory', 'persistence'}) do
  local is_told, reply = pcall(call, 'INFO', section)
  if is_told then text = text .. reply end
end
return text
