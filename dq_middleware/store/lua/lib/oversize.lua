-- Jobs that cost more than an operator's limit allows. They would stop their whole line, so they wait beside it until
-- the limit is raised. That line is `overWINDOW:KEY`, and a lane's level there is its cost, so the cheapest is first.

local HIGHEST_LEVEL = 7e12

local function oversize_line(resource)
  return Key.OVERSIZE .. string.sub(resource, 2)
end

-- The resource that the jobs in a line wait for.
local function resource_of(line_id)
  return (string.gsub(line_id, '^' .. Key.OVERSIZE .. '(%d+:)', Kind.RATE .. '%1'))
end

local function enter_oversize_lane(job, needs, guard)
  local rank = format('%d 0 %s', min(guard.cost, HIGHEST_LEVEL), job.tenant)
  return enter_lane(job, needs .. Key.OVERSIZE .. ' ', oversize_line(guard.resource), rank)
end
