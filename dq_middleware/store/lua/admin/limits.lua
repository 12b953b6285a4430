-- Describes limits.
--
--arg limits      json  `{resource, max}` for each. The max is 0 if the caller does not know it.
--arg with_waits  flag  whether to say how long each tenant has waited
--
-- Returns a list with a Usage for each.

--include base
--include usage

-- The first job that waits for a limit has its numbers as they are now configured.
local function guard_of(resource, known_max)
  local variant, key = match(resource, '^([^:]*):(.*)$')
  local job = any_job_for({resource = resource, variant = variant, key = key})
  if job then update_maxima(job) end
  for _, guard in ipairs(job and job.guards or {}) do
    if guard.resource == resource then return guard end
  end
  local kind, window = match(variant, '^(%l+)(%d*)$')
  return read_guard({kind, Action.WAIT, key, 0, known_max, tonumber(window) or 0})
end

local rows = {}
for index, limit in ipairs(args.limits) do
  local guard = guard_of(limit.resource, limit.max)
  local row, estimate = usage_of(guard, args.with_waits), (KINDS[guard.kind] or {}).estimate
  if estimate and row.max and row.waiting > 0 then
    row.clears_in = seconds_until(key_pause(guard.key) or now) + estimate(guard, row.waiting - 1)
  end
  rows[index] = row
end
return cjson.encode(rows)
