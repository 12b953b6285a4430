-- Describes limits.
--
-- ARGV[4..]  for each, its resource and then its max, or 0 if the caller does not know that
--
-- Returns a JSON list of rows (usage.lua).

--include base
--include guards
--include room
--include usage

-- The first job that waits for a limit has its numbers as they are now configured.
local function guard_of(resource, known_max)
  local variant, key = match(resource, '^([^:]*):(.*)$')
  local head = heads(key, variant .. '|')[1]
  local job = head and load_job(head.id)
  for _, guard in ipairs(job and job.guards or {}) do
    if guard.resource == resource then return guard end
  end
  local guard = read_guard({string.sub(variant, 1, 1), 'w', key, 0, known_max, tonumber(string.sub(variant, 2)) or 0})
  guard.resource, guard.state = resource, V .. resource
  return guard
end

local rows = {}
for index = 4, #ARGV, 2 do rows[#rows + 1] = usage_of(guard_of(ARGV[index], tonumber(ARGV[index + 1]))) end
return cjson.encode(rows)
