-- How a job enters the waiting room, takes its position there, and leaves.
--
-- room:max:RESOURCE  the latest max of a guard whose max is looked up. It replaces the max of the jobs that wait.

--include guards
--kinds at_send
--include marks
--include records
--include schedule
--include jobs
--include shares
--include tickets
--include lines
--include lanes
--include oversize
--include orders
--include callers
--include replacing

-- Every script that changes the room ends with this.
local function write_room()
  for _, kind in pairs(KINDS) do
    if kind.finish then kind.finish() end
  end
  local has_deleted = write_jobs()
  flush_queued()
  write_records(LANES)
  if next(owner_changes) then write_scores(ROOM .. 'lane-owners', owner_changes, '%d') end
  write_lines()
  write_ledgers()
  write_accounts()
  write_schedule()
  -- With no job there is nothing to count, so what damage has left wrong ends here.
  if not has_deleted or call('EXISTS', ROOM .. 'jobs') == 1 then return end
  call('DEL', ROOM .. 'ages', ROOM .. 'age-counts', ROOM .. 'lane-owners')
  call('DEL', ROOM .. 'waiting', ROOM .. 'claimed', ROOM .. 'delayed', ROOM .. 'tenants', ROOM .. 'long-lines')
end

local function record_maxima(guards)
  for _, guard in ipairs(guards) do
    if guard.is_looked_up then
      local key, limit = ROOM .. 'max:' .. guard.resource, int(guard.max)
      if call('GET', key) ~= limit then notify(guard) end
      call('SET', key, limit, 'PX', ttl(guard.span + DAY))
    end
  end
end

-- Whether the job has raised RetryAfter, and that time is not over.
local function awaits_hold(job)
  return (job.blocked or 0) > now
end

-- The resources that part the job's lane from others. lanes.py works out the same for a job that none has refused.
local function needs_of(job, blocker)
  local needs, known = ' ', job.lane and get_lane(job.lane)
  for _, guard in ipairs(job.guards) do
    local is_need = guard.action == Action.WAIT and not KINDS[guard.kind].is_often_per_job
      or (blocker and guard.resource == blocker.resource) or (known and has_need(known.needs, guard.resource))
    if is_need and not has_need(needs, guard.resource) then needs = needs .. guard.resource .. ' ' end
    -- A lane's jobs run out of max_wait in order.
    if guard.max_wait > 0 then needs = needs .. int(awaits_hold(job) and job.blocked or guard.max_wait) .. ' ' end
  end
  return needs
end

-- The lines that slept behind this one relied on the job's being in it.
local function wake_sleepers(job, line_id)
  local line = not is_pool(line_id) and get_line(line_id)
  if not (line and line.has_sleepers) then return end
  for _, guard in ipairs(job.guards) do
    local other = get_record(LINES, guard.resource)
    if other and other.behind == line_id then wake_line(other, now) end
  end
end

local function leave_lane(job)
  local lane = job.lane and get_lane(job.lane)
  if lane then
    local line, member = lane.line, lane.id .. format('%016d', job.place) .. job.id
    -- The next job may cost less.
    if not is_pool(line) and member == first_queued(lane) then notify_line({resource = line}) end
    dequeue(lane, member)
    wake_sleepers(job, line)
  end
  if job.lane then job.state, job.lane = State.OUT_OF_LINE, nil end
  put_record(JOBS, job)
end

local function paused_pool(route)
  return actor_pause(route) and route .. 'p'
end

-- When `max_wait` runs out for a job that this guard refuses, unless the job is paused from now on.
-- The time from which it counts follows.
local function deadline_of(job, guard)
  local lane = job.lane and get_lane(job.lane)
  local from = job.blocked or max(job.since, lane and tonumber(lane.refused_at) or now)
  return guard.max_wait > 0 and from + guard.max_wait + time_paused(job, from) or NEVER, from
end

-- When to look whether the job's max_wait has run out. A long pause may end at any time, but gets fewer looks.
local function next_deadline_check(job, guard)
  local deadline, from = deadline_of(job, guard)
  if not is_paused(job) then return deadline end
  return max(deadline, now + min(60 * SECOND, max(SECOND, (now - from) / 20)))
end

-- `obstacle` is as decisions.lua gives it, and the job is the one that met it.
local function note_refusal(lane, job, obstacle)
  local guard = obstacle.guard
  if not lane.refused_at then
    lane.refused_at = int(now)
    put_record(LANES, lane)
  end
  if resource_of(lane.line) == guard.resource then
    local line = get_line(lane.line)
    wake_line(line, obstacle.due)
    if obstacle.reason ~= 'order' then line.refused_at = now end
    put_line(line)
  end
  if guard.max_wait > 0 then schedule_by('$' .. lane.id, next_deadline_check(job, guard)) end
end

-- Puts the job in a lane that needs the obstacle's guard. A new lane goes into that guard's line.
local function wait_for(job, obstacle)
  local needs = needs_of(job, obstacle.guard)
  job.blocked = select(2, deadline_of(job, obstacle.guard))
  leave_lane(job)
  local lane = obstacle.reason == 'oversize' and enter_oversize_lane(job, needs, obstacle.guard)
    or enter_lane(job, needs, obstacle.pool or obstacle.guard.resource)
  note_refusal(lane, job, obstacle)
  return lane
end

-- For a job that is due and has not been checked. A job with a scheduling layer is checked when its turn for a
-- thread comes. Any other returns to the line of its first guard, where new jobs do not pass it.
local function take_position(job)
  replace_older_job(job, guard_of_kind(job.guards, Kind.DEBOUNCE))
  join_order(job)
  if has_predecessor(job) then
    job.state = State.BEHIND_PREDECESSOR
    return put_record(JOBS, job)
  end
  for _, guard in ipairs(job.guards) do
    local is_its_line = not has_mark(job, Mark.SCHEDULED)
    if awaits_hold(job) then is_its_line = KINDS[guard.kind].has_window end
    if is_its_line and guard.action == Action.WAIT then
      return wait_for(job, {guard = guard, due = now, reason = 'order'})
    end
  end
  enter_lane(job, needs_of(job), queue_of(job.route))
end

-- A worker gets the job before all others and without its guards, to skip it, fail it or find it too old.
local function send_to_its_end(job)
  leave_lane(job)
  schedule('#' .. job.id, false)
  enter_lane(job, ' ', queue_of(job.route), format('%d %d *', FIRST_LEVEL, FIRST_LEVEL))
end

-- Changes what the job is expected to take. Once it has ended, charges its tenant for what it really took.
local function charge_running_time(job, estimate, has_ended)
  -- Only the worker knows how much of the claim's time the job had a thread for.
  local began = has_ended and max(tonumber(match(job.claim, '^%d*')) or now, now - (job.run_time or NEVER)) or now
  if job.tenant ~= NONE then
    local tenant = tenant_of(job.tenant)
    tenant.running = max(0, tenant.running + min(estimate, 1) - min(job.estimate, 1))
    tenant.pending = tenant.running > 0 and max(0, tenant.pending + estimate - job.estimate) or 0
    -- Handling a job takes some time, whatever the clock says.
    if has_ended then tenant.estimate = floor((max(100, now - began) + (tenant.estimate or now - began) * 3) / 4) end
    put_tenant(tenant)
  end
  job.estimate = estimate
  -- The two pools that it may have come from, and then its guards.
  for index = -1, #job.guards do
    local guard = job.guards[index]
    local line = index < 1 and get_record(POOLS, index == 0 and job.route or queue_of(job.route))
      or guard and KINDS[guard.kind].is_exclusive and get_record(LINES, guard.resource)
    if line and line.contested_at then
      local level = level_text(match(job.rank, guard and '^%S+' or ' (%S+)'))
      charge(line, level, job.tenant, has_ended and max(100, now - max(began, line.contested_at)) or 0)
    end
  end
end

local function end_claim(job)
  if job.estimate > 0 then charge_running_time(job, 0, true) end
  if job.live then schedule('#' .. job.id, false) end
  if job.deaths > 0 then job.marks = string.gsub(job.marks, Mark.ALONE, '') end
  job.live = false
  put_record(JOBS, job)
end

-- Puts a job whose claim, snooze or delay is over back at its place.
local function return_to_line(job)
  end_claim(job)
  leave_lane(job)
  schedule('#' .. job.id, false)
  if has_mark(job, Mark.CANCELLED) or has_mark(job, Mark.REPLACED) then return send_to_its_end(job) end
  take_position(job)
end

local function start_next_in_order(key)
  local id = first_in_order(key)
  local job, damaged = get_job(id or '')
  if job and job.state == State.BEHIND_PREDECESSOR then take_position(job) end
  if damaged then schedule('#' .. id, now) end
  if id and not damaged and not (job and job.order ~= NONE) then
    call('ZREM', ORDERS, members_with(ORDERS, key .. ' ', '1')[1])
    return start_next_in_order(key)
  end
end

-- Lets the key go on past its dead letter. Returns whether one held it up.
local function release_order(key)
  local was_held = end_order_hold(key)
  start_next_in_order(key)
  return was_held
end

-- `failure` is `dead` or `expired` for a job that is now a dead letter.
local function remove_job(job, failure)
  for _, guard in ipairs(job.guards) do
    if guard.kind == Kind.DEDUPLICATE then limit_endless_key(guard, job.id) end
    if guard.kind == Kind.DEBOUNCE and failure then debounce.settle(guard) end
  end
  if failure and job.order ~= NONE then record_dead_order(job) end
  end_claim(job)
  leave_lane(job)
  schedule('#' .. job.id, false)
  if has_mark(job, Mark.EXPIRES) then schedule('!' .. job.id, false) end
  if job.tail == '' then call('HDEL', MESSAGES, job.id) end
  count_for_tenant(job.tenant, -1)
  uncount(job)
  delete_record(JOBS, job.id)
  if job.order ~= NONE and leave_order(job, failure == 'dead') then start_next_in_order(order_key(job)) end
end
