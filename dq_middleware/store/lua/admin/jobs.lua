-- Describes jobs in the waiting room.
--
--arg ids        json  of the jobs
--arg explains   flag  whether to add what holds each job up
--arg any_size   flag  whether to return large messages too
--
-- Returns a list with a JobRow for each job that the room has, and then their messages (empty for a large one).

--include base
--include usage

local LARGEST_MESSAGE_SHOWN = 2048

local function count_before(lane, place)
  return call('ZLEXCOUNT', QUEUED, '[' .. lane.id, '(' .. lane.id .. format('%016d', place))
end

-- How many jobs of these lanes go first, and how many of those have a lower level.
-- Other tenants are taken to get their share while the job's own tenant works through its jobs.
local function count_ahead(lanes, job, is_for_thread)
  local own, urgent, others = 0, 0, {}
  local level = level_text(match(job.rank, is_for_thread and ' (%S+)' or '^%S+'))
  for _, lane in ipairs(lanes) do
    local theirs = is_for_thread and lane.thread_level or lane.level
    if theirs < level then
      urgent = urgent + lane_size(lane)
    elseif theirs == level and lane.tenant == job.tenant then
      own = own + count_before(lane, job.place)
    elseif theirs == level then
      others[lane.tenant] = (others[lane.tenant] or 0) + lane_size(lane)
    end
  end
  local count = own + urgent
  for name, size in pairs(others) do
    count = count + min(size, floor(own * tenant_of(name).weight / tenant_of(job.tenant).weight))
  end
  return count, urgent
end

local function place_for(guard, job)
  local count, urgent = count_ahead(lanes_for(guard.resource), job)
  return count + count_in_format_1(guard, job.place), urgent
end

-- A lane is in one line at a time, so those ahead for one guard can be in the line of any of the job's guards.
local function jobs_ahead_for(guard, job)
  local lanes, seen = {}, {}
  for _, other in ipairs(job.guards) do
    for _, lane in ipairs(lanes_for(other.resource)) do
      if has_need(lane.needs, guard.resource) and not seen[lane] then lanes[#lanes + 1], seen[lane] = lane, true end
    end
  end
  return count_ahead(lanes, job) + count_in_format_1(guard, job.place)
end

-- The guard in whose line the job stands. While its actor is paused, that is the first one that it needs.
local function guard_waited_for(job)
  if job.old then return job.old.state == State.IN_LINE and job.old.guard or nil end
  local lane = job.lane and get_lane(job.lane)
  for _, guard in ipairs(lane and job.guards or {}) do
    local is_held = #lane.line == 11 and is_pool(lane.line) and has_need(lane.needs, guard.resource)
    if guard.resource == resource_of(lane.line) or is_held then return guard end
  end
end

local function seconds_until_room(job, row, waits_for)
  local starts_in = 0
  for index, guard in ipairs(job.guards) do
    local kind, usage = KINDS[guard.kind], usage_of(guard)
    row.limits[index] = usage
    local wait = usage.room_in
    local waits = guard.action == Action.WAIT or usage.state == 'paused' or (kind.is_exclusive and is_piled_up(job))
    if guard.kind == Kind.DEDUPLICATE or guard.action == Action.RUN or not waits then
      wait = 0
    elseif kind.estimate and (wait or usage.state ~= 'paused') then
      local paused_for, cost = seconds_until(key_pause(guard.key) or now), guard.cost
      wait = paused_for + kind.estimate(guard, jobs_ahead_for(guard, job))
      guard.cost = cost
    elseif usage.state == 'open' then
      wait = (guard.kind == Kind.DEBOUNCE or not waits_for or place_for(guard, job) == 0) and 0 or nil
    end
    starts_in = starts_in and wait and max(starts_in, wait)
  end
  return starts_in
end

local function explain_order(job, row)
  local key = order_key(job)
  local member = call('ZREVRANGEBYLEX', ORDERS, '(' .. order_member(job), '[' .. key .. ' ', 'LIMIT', '0', '1')[1]
  row.place = call('ZLEXCOUNT', ORDERS, '[' .. key .. ' ', '[' .. order_member(job))
  row.predecessor = match(member or call('HGET', ORDER_HOLDS, key) or '', '%S+$')
  row.limits[#row.limits + 1] = usage_of(read_guard({'order', Action.WAIT, key}))
end

local function explain(job, row, guard)
  local lane = job.lane and get_lane(job.lane)
  local due = job.old and job.old.timer or scheduled('#' .. job.id) or NEVER
  row.limits = {}
  local starts_in = seconds_until_room(job, row, guard)
  if row.state == State.SNOOZING or row.state == State.DELAYED then
    starts_in = starts_in and max(starts_in, seconds_until(max(due, job.blocked or 0)))
  elseif row.state == State.BEHIND_PREDECESSOR then
    starts_in = explain_order(job, row)
  elseif guard then
    local deadline = job.old and due or is_paused(job) and NEVER or deadline_of(job, guard)
    local ahead, urgent = place_for(guard, job)
    local line = lane and get_line(lane.line)
    row.place, row.more_urgent, row.gives_up_in = ahead + 1, urgent, deadline < NEVER and seconds_until(deadline) or nil
    due = job.old and tonumber(call('ZSCORE', PREFIX .. 'agenda:' .. job.route, guard.resource))
      or line and line.offer and tonumber(match(line.offer, '(%S+) %S+$'))
      or scheduled(line and line.id or guard.resource) or NEVER
  elseif lane then
    local ahead, urgent = count_ahead(add_lanes({}, lane.line), job, true)
    row.place, row.more_urgent, due = ahead + 1, urgent, open_line(lane.line).served_at or now
    if ahead > 0 and starts_in == 0 then starts_in = nil end
  end
  local actor_ends, tenant_ends = actor_pause(job.route), tenant_pause(job.tenant)
  local pause_ends = (actor_ends or tenant_ends) and max(actor_ends or 0, tenant_ends or 0)
  row.is_actor_paused, row.is_tenant_paused = actor_ends ~= nil, tenant_ends ~= nil
  row.overdue = not pause_ends and max(0, now - due) / SECOND or 0
  if starts_in and (pause_ends or 0) < NEVER then row.starts_in = starts_in + seconds_until(pause_ends or now) end
end

local rows, reply = {}, {}
for _, id in ipairs(args.ids) do
  local job = get_job(id) or get_format_1_job(id)
  if job then
    local guard, old = guard_waited_for(job), job.old
    local row = {
      id = id, route = job.route, state = old and old.state or job.state, waited = max(0, now - job.since) / SECOND,
      is_claimed = old and old.is_claimed or is_claimed(job) or false,
      is_cancelled = has_mark(job, Mark.CANCELLED) or old ~= nil and old.state == 'x',
      resource = guard and guard.resource
        or job.state == State.BEHIND_PREDECESSOR and 'order:' .. order_key(job) or nil,
      tenant = job.tenant, level = tonumber(match(job.rank, '^%S+')), sent = int(job.sent),
    }
    update_maxima(job)
    if args.explains then explain(job, row, guard) end
    local size = job.tail == '' and call('HSTRLEN', (old and PREFIX or ROOM) .. 'messages', id) or 0
    rows[#rows + 1] = row
    local is_shown = args.any_size or size <= LARGEST_MESSAGE_SHOWN
    reply[#rows + 1] = is_shown and (old and format_1_message or message_of)(job) or ''
  end
end
reply[1] = cjson.encode(rows)
return reply
