-- Claims jobs for the worker that waking.lua describes, and takes their guards.

-- A reply with this much in it takes no more.
local MAX_BYTES = 262144
local worker = {free_threads = args.free_threads, bytes = 0, claims = {}, messages = {}}

-- Like get_job, but it sets a damaged record aside. If the job's message is still there, the job is due with no
-- guards, and a worker works them out again.
local function get_or_rebuild_job(id, lane)
  local job, damaged = get_job(id)
  if job and lane and job.lane == lane.id and job.route ~= lane.route then damaged = encode_job(job) end
  if not damaged then return job end
  set_aside(Key.ROOM .. 'jobs', id, damaged)
  local route = lane and lane.route or match(damaged, '^([%w._-]+) ') or ''
  job = new_job(id, route, now)
  job.tail, job.order = match(damaged, '\nz.*$') or '', match(damaged, '^[^\n]- ([ch]%d%d%d%d%d%d%d%d+%S+) ') or NONE
  if lane then
    job.counted_in, job.counted_route, job.counted_since = 'waiting', route, min(now, oldest_second(route) * SECOND)
  end
  if #route == 10 and (job.tail ~= '' or call('HEXISTS', MESSAGES, id) == 1) then
    take_position(job)
  else
    remove_job(job)
  end
end

-- Returns nothing if it has only tidied up.
local function first_job(lane)
  local member = first_queued(lane)
  local job = get_or_rebuild_job(string.sub(member, 25), lane)
  if job and job.lane == lane.id and job.place == tonumber(string.sub(member, 9, 24)) then
    update_maxima(job)
    return job
  end
  dequeue(lane, member)
end

local function claim_job(job, grant, lane)
  worker.fence = worker.fence or next_fence()
  local count, was_refused = #worker.claims + 1, not is_pool(lane.line)
  local back_at = job.claim ~= NONE and tonumber(match(job.claim, '^back:(%d+)'))
  job.claim, job.live = format('%s-%d@%s', worker.fence, count, args.worker), true
  put_record(JOBS, job)
  schedule('#' .. job.id, now + args.lease)
  worker.free_threads, worker.messages[count] = worker.free_threads - 1, message_of(job)
  worker.bytes = worker.bytes + #worker.messages[count]
  worker.claims[count] = {
    id = job.id, route = job.route, token = job.claim, rules = job.rules, marks = job.marks, grant = grant,
    waited_seconds = max(0, now - job.since) / SECOND, deaths = job.deaths > 0 and job.deaths or nil,
    snooze_seconds = lane.is_ending and job.blocked and seconds_until(job.blocked) or nil,
    waited_for = was_refused and lane.line or nil, crashes = job.crashes > 0 and job.crashes or nil,
    seconds_since_return = back_at and max(0, now - back_at) / SECOND or nil,
    rank = has_mark(job, Mark.SCHEDULED) and job.rank or nil,
  }
end

local function start_job(job, lane, line)
  local grant = take_guards(job, 1)
  claim_job(job, grant, lane)
  -- Until a tenant has finished a job, each is taken to be long, so that it cannot fill every thread with long ones.
  charge_running_time(job, job.tenant ~= NONE and tenant_of(job.tenant).estimate or 10 * SECOND)
  if is_pool(line.id) then charge(line, lane.thread_level, job.tenant, 0, true) end
  for index, guard in ipairs(job.guards) do
    if has_callers and grant.taken[index] == 'start' then charge_jobs(guard, guard.cost) end
    local own = grant.taken[index] ~= 'nothing' and get_record(LINES, guard.resource)
    if own then charge(own, lane.level, job.tenant, KINDS[guard.kind].has_window and guard.cost or 0, own == line) end
    if own and own.saved and saved_for_another(own, job) == 0 then
      own.saved = nil
      put_line(own)
      notify(guard)
    end
  end
  if lane.moves or lane.passes or lane.has_yielded or (lane.refused_at and is_pool(line.id)) then
    lane.moves, lane.moved_at, lane.passes, lane.has_yielded = nil, nil, nil, nil
    if is_pool(line.id) then lane.refused_at = nil end
    put_record(LANES, lane)
  end
  leave_lane(job)
end

local function has_thread_for(job)
  if worker.free_threads > 0 then return true end
  if worker.free_threads <= -args.ahead then return false end
  for _, guard in ipairs(job.guards) do
    if KINDS[guard.kind].is_exclusive then return false end
  end
  return job.deaths == 0
end

-- How many jobs a lane may start in one turn. Taking turns job by job would cost more than short jobs do, and a few
-- at a time change no share of a limit that is large enough.
local function run_length(job, line)
  local length = line.entries == 1 and 64 or args.ahead > 0 and line.contested_at and job.tenant ~= NONE and 8 or 1
  for _, guard in ipairs(job.guards) do
    if KINDS[guard.kind].is_exclusive then return 1 end
    if line.entries > 1 and guard.cost > 0 then length = min(length, floor(guard.max / guard.cost / 50)) end
  end
  return min(length, worker.free_threads + args.ahead)
end

-- Starts the job, and with `may_run_on` more of its lane.
local function start_jobs(job, lane, line, may_run_on)
  local length = may_run_on and run_length(job, line) or 1
  if length > 2 then
    local ids = {}
    if #lane.page - lane.page.at < length then lane.page, lane.page_size = nil, length + 1 end
    first_queued(lane)
    for index = lane.page.at + 1, min(#lane.page, lane.page.at + length - 1) do
      ids[#ids + 1] = string.sub(lane.page[index], 25)
    end
    prefetch_jobs(ids)
  end
  for count = 1, max(1, length) do
    start_job(job, lane, line)
    job = count < length and worker.bytes < MAX_BYTES and LANES.loaded[lane.id] and first_job(lane)
    if not job or job.live or not has_thread_for(job) or judge(job, 1, line.id, lane) then return end
  end
end
