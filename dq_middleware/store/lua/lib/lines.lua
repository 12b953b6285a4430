-- The lines that jobs wait in, and the schedule that says when to look at each.
--
-- line:KEY      sorted set, in the order of its members `VARIANT|ROUTE PLACE JOB_ID` (no spaces). A line is
--               the members of one variant and route; PLACE is when the job was sent, in 16 digits.
-- Key.SCHEDULE  and then ROUTE: sorted set of what to look at, by time: a line's resource, `#JOB_ID` for a job's
--               timer, or `~` for the sweep after a deploy
-- routes        sorted set of each route's earliest schedule time or expiry (marks.lua)
--
-- Every line is on its schedule, unless Redis has replayed half of a script after a crash (docs/guarantees.md).
-- Such a line holds up no other, and the next job to enter it puts it back.

local JOBS, ROUTES = PREFIX .. 'jobs', PREFIX .. 'routes'
-- The schedule time of a line whose jobs all wait behind another line. The job that went there wakes it.
local DORMANT = NEVER
-- How long a line that nobody serves may hold up other actors on its key.
local GRACE = SECOND

local anyone_waits = call('EXISTS', JOBS) == 1
local touched_routes = {}

local function schedule_key(route)
  return PREFIX .. Key.SCHEDULE .. route
end

local function schedule(route, item, time)
  call('ZADD', schedule_key(route), int(time), item)
  touched_routes[route] = true
end

-- Leaves an earlier time as it is.
local function schedule_by(route, item, time)
  call('ZADD', schedule_key(route), 'LT', int(time), item)
  touched_routes[route] = true
end

local function unschedule(route, item)
  call('ZREM', schedule_key(route), item)
  touched_routes[route] = true
end

local function scheduled(route, item)
  return tonumber(call('ZSCORE', schedule_key(route), item))
end

local function expiries(route)
  return PREFIX .. 'expiries:' .. route
end

-- The route's job that is next to pass its max_age, and when.
local function first_expiry(route)
  local first = call('ZRANGE', expiries(route), '0', '0', 'WITHSCORES')
  return first[1], tonumber(first[2]) or NEVER
end

local function first_member(key, from, prefix)
  local member = call('ZRANGEBYLEX', PREFIX .. 'line:' .. key, '[' .. from, '(' .. prefix .. '~', 'LIMIT', '0', '1')[1]
  if not member then return nil end
  local variant, route, place, id = match(member, '^(%w+)|(..........)(%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d)([!-~]+)$')
  if variant then return {member = member, variant = variant, route = route, place = tonumber(place), id = id} end
  set_aside('line:' .. key, member, '')
  call('ZREM', PREFIX .. 'line:' .. key, member)
  return first_member(key, from, prefix)
end

local function head_of(guard, route)
  local prefix = guard.variant .. '|' .. route
  return first_member(guard.key, prefix, prefix)
end

-- The head of each of the key's lines whose members start with `prefix`.
local function heads(key, prefix)
  local found = {}
  local head = anyone_waits and first_member(key, prefix, prefix)
  while head do
    found[#found + 1] = head
    head = first_member(key, head.variant .. '|' .. head.route .. '~', prefix)
  end
  return found
end

-- Something changed for the better: look at these lines now.
local function notify_lines(key, prefix)
  for _, head in ipairs(heads(key, prefix)) do
    schedule_by(head.route, head.variant .. ':' .. key, now)
  end
end

function notify(guard)
  notify_lines(guard.key, guard.variant .. '|')
end

-- If a job that was sent earlier waits for this guard, returns when to look again.
local function behind_older_job(guard, job)
  for _, head in ipairs(heads(guard.key, guard.variant .. '|')) do
    if head.place < job.place then
      local due = scheduled(head.route, guard.resource) or DORMANT
      if due < DORMANT and (head.route == job.route or due + GRACE > now) then return due + GRACE end
    end
  end
end

-- ACLs may forbid channels. Workers poll as well, so that only costs time.
local function notify_workers(route, due)
  redis.pcall('PUBLISH', PREFIX .. Key.NOTIFICATIONS, route .. ' ' .. int(max(0, due - now)))
end

-- With no schedule a route has no job, so a count (room.lua) that half a script has left wrong ends here.
local function close_route(route)
  call('ZREM', ROUTES, route)
  call('HDEL', PREFIX .. 'waiting', route)
  call('DEL', PREFIX .. 'ages:' .. route, PREFIX .. 'age-counts:' .. route,
    PREFIX .. 'marks:' .. route, expiries(route))
end

-- Every script that changes a schedule ends with this.
local function publish_schedules()
  for route in pairs(touched_routes) do
    local due = tonumber(call('ZRANGE', schedule_key(route), '0', '0', 'WITHSCORES')[2])
    due = due and min(due, (select(2, first_expiry(route))))
    local was = tonumber(call('ZSCORE', ROUTES, route))
    if not due then
      close_route(route)
    elseif due ~= was then
      call('ZADD', ROUTES, int(due), route)
      -- Workers learn of later times from their next poll.
      if due < now + SECOND and (not was or due < was) then notify_workers(route, due) end
    end
  end
end
