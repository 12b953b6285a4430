-- Works through the schedule, and claims for a worker the jobs whose turn it is.
--
--arg served        text      the ids of the worker's queues, and `ID=FINGERPRINT` for each actor that it can run, with
--                            a space on both sides of each
--arg worker        text
--arg lease         duration
--arg free_threads  number    the most jobs to claim
--arg ahead         number    how many more to claim, of those that take no lock, since the worker's jobs are short

--include decisions
--include deploys
--include refusals
--include offers
--include claims
--include job_timers

-- Tenants that a guard has not refused for a whole window compete for threads instead. One lane goes with each start.
local function leave_unless_binding(line, lane)
  local window = tonumber(match(line.id, '^%l(%d+)')) or 0
  if not line.contested_at or (line.refused_at or line.contested_at) + window + SECOND >= now then return end
  local job = LANES.loaded[lane.id] and lane.tenant ~= NONE and first_job(lane)
  if not job then return end
  move_lane(lane, open_line(queue_of(lane.route)))
  wake_sleepers(job, line.id)
end

-- A paused tenant's lanes wait in a line of their own, which is named as its control is.
-- Returns false if the lane is in no such line, and is to be in none.
local function follow_tenant_pause(lane, job, line)
  if lane.tenant == NONE then return false end
  local ends, own = tenant_pause(lane.tenant), 'tenant:' .. lane.tenant
  if not ends and line.id ~= own then return false end
  if not ends or line.id ~= own then
    withdraw_offer(line)
    move_lane(lane, open_line(ends and own or queue_of(lane.route)))
    wake_sleepers(job, line.id)
  end
  if ends then schedule(own, min(ends, now + DAY)) end
  return true
end

-- The job goes back to its guard's own line once it fits, or if a deploy may have changed its cost.
local function step_oversize(job, line)
  for _, guard in ipairs(job.guards) do
    if guard.resource == resource_of(line.id) then
      local due = KINDS[guard.kind].check(guard, job)
      if guard.is_oversize and not is_outdated(job) then return schedule(line.id, due) end
      wait_for(job, {guard = guard, due = now, reason = 'order'})
      return
    end
  end
  return_to_line(job)
end

-- The steps return true if they need a thread that the worker does not have.
-- `is_its_turn` says that no other job is to have the next thread.
local function step_line(line, is_its_turn)
  local lane = line.entries > 0 and first_lane(line)
  if not lane then return put_line(line) end
  schedule(line.id, min(now, scheduled(line.id) or now))
  local job = first_job(lane)
  if not job then return end
  if job.live then return schedule(line.id, now + args.lease) end
  if resource_of(line.id) ~= line.id then return step_oversize(job, line) end
  if follow_tenant_pause(lane, job, line) then return end
  if paused_pool(job.route) then return pass_over(line, lane, job, paused_pool(job.route)) end

  local obstacle = judge(job, 1, line.id, lane)
  if obstacle and obstacle.action == Action.WAIT and not is_outdated(job) then
    withdraw_offer(line)
    return refuse(job, lane, line, obstacle)
  end
  if worker.free_threads <= 0 and not has_thread_for(job) then
    -- The next call goes on from here, unless other items are due.
    return is_its_turn or offer(line, lane)
  end
  if not own_code(job.route) then
    local queue = queue_of(job.route)
    if has_need(args.served, queue) then return pass_over(line, lane, job, job.route) end
    if is_unanswered(line, lane) and not has_need(line.common, queue) then return pass_over(line, lane, job, queue) end
  end
  if not (is_its_turn and own_code(job.route)) then return offer(line, lane) end

  withdraw_offer(line)
  if not obstacle then
    start_jobs(job, lane, line, not worker.has_other_work)
    return leave_unless_binding(line, lane)
  end
  -- It is to be skipped or failed, or a deploy may have changed its guards. A worker decides,
  -- and until then the job keeps its position.
  schedule(line.id, now + args.lease)
  claim_job(job, nil, lane)
end

local function step_pool(pool)
  local level = pool.level
  local lane, resource, member = first_lane(pool)
  -- Another pool may come first after all.
  if pool.level ~= level then return put_line(pool) end
  pool.lane_is_next, pool.served_at = resource ~= nil, now + 100 * (#worker.claims + 1)
  put_line(pool)
  if resource then
    local line = get_line(resource)
    local offered_level, tenant, _, place = parse_entry(member)
    if line then withdraw_offer(line) end
    remove_entry(pool, offered_level, tenant, '0' .. place .. resource)
    charge(pool, offered_level, tenant, 0, true)
    worker.has_other_work = true
    return line and step_line(line, true)
  end

  local job = lane and first_job(lane)
  if not job or follow_tenant_pause(lane, job, pool) then return end
  local other_pool = not lane.is_ending and paused_pool(job.route)
    or not own_code(job.route) and job.route or #pool.id > 10 and queue_of(job.route)
  if other_pool and other_pool ~= pool.id then return move_lane(lane, open_line(other_pool)) end
  if not has_thread_for(job) then return true end
  if lane.passed_at then
    lane.is_slow, lane.passed_at = now - lane.passed_at > FIRST_GRACE, nil
    put_record(LANES, lane)
  end
  local obstacle = not lane.is_ending and judge(job, 1, nil, lane)
  if not (obstacle or lane.is_ending) then return start_jobs(job, lane, pool, not worker.has_other_pool) end
  if obstacle and obstacle.action == Action.WAIT and not has_outdated_keys(lane) then
    -- This worker's threads have been too busy to meet the lane's turn, so one of them now waits for it.
    if (lane.passes or 0) > 1 then worker.keeps_thread = true end
    return refuse(job, lane, pool, obstacle)
  end
  claim_job(job, nil, lane)
  leave_lane(job)
end

local function step_item(item, is_its_turn)
  local mark, id = string.sub(item, 1, 1), string.sub(item, 2)
  if mark == '#' then return step_timer(id) end
  if mark == '!' then return step_expiry(id) end
  if mark == '$' then return step_deadline(id) end
  if mark == '?' then return step_lost_lane(id) end
  if mark == '&' then
    release_order(id)
    return
  end
  if item == '~' then return sweep() end
  if match(item, '^%w+:') then
    -- One that has no record is counted again, or closed, as the call ends.
    local line = open_line(item)
    line.behind = nil
    return step_line(line, is_its_turn)
  end
  set_aside(Key.SCHEDULE, item, '')
  schedule(item, false)
end

local function step_ended_offer(pool)
  local line = ended_offer(pool)
  local lane = line and line.entries > 0 and first_lane(line)
  local job = lane and first_job(lane)
  if job and queue_of(job.route) == pool.id then return pass_over(line, lane, job, pool.id) end
  if not line then return end
  withdraw_offer(line)
  wake_line(line, now)
end
