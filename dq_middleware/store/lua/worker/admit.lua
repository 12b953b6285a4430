-- Decides neighbouring guards for one job: takes all of them, or none and maybe puts the job to wait.
--
-- arrival.lua declares the arguments that describe the job.
--
--arg passed       number    how many of its guards the job is through already
--arg worker       text
--arg lease        duration
--arg max_waiting  number    the most jobs that may wait on a key
--arg give_back    list      settlements of an earlier grant, to make first
--
-- Returns a Grant or a Refusal.

--include base
--include guards

local from = args.passed + 1

-- A new job that finds room, and no line, on all its keys.
local function admit_unopposed()
  if args.claim ~= '' or args.give_back[1] or from > 1 or match(args.marks, Mark.REDELIVERED) then return nil end
  if args.lane ~= '' and call('HEXISTS', PREFIX .. Key.ROOM .. 'lanes', string.sub(args.lane, 1, 8)) == 1 then
    return
  end
  local job = {id = args.id, route = args.route, guards = read_guards(args.rules, from)}
  if not is_quiet(job.guards, PREFIX .. Key.ROOM .. 'pooled:' .. job.route) or is_paused(job) then return nil end
  for _, guard in ipairs(job.guards) do
    if KINDS[guard.kind].check(guard, job) then return nil end
  end
  local in_room = call('HMGET', PREFIX .. Key.ROOM .. 'jobs', job.id, job.id .. '+' .. int(args.sent))
  return not (in_room[1] or in_room[2]) and with_receipt(cjson.encode(take_guards(job, from)))
end

local early_reply = earlier_reply() or admit_unopposed()
if early_reply then return early_reply end

--slow path
--include decisions
--include arrival
--include backlog

-- A job that is alike waits already, so this one's guards need no check. A pause may have to mark it, though.
local line_id = args.lane ~= '' and not args.give_back[1]
  and not (any_controls() and is_paused({route = args.route, guards = read_guards(args.rules, from)}))
  and append_to_lane(true)
if line_id then
  local before = string.sub(args.lane, 1, (string.find(args.lane, ' ' .. line_id .. ' ', 1, true)) or 0)
  -- The lane's needs follow five other fields.
  return with_receipt(format('{"verdict":"wait","position":%d}', max(0, select(2, string.gsub(before, ' ', '')) - 5)))
end

--slow path

-- The guard at which a job waits for something other than room.
local function first_waiting_guard(job)
  for index = from, #job.guards do
    if job.guards[index].action == Action.WAIT and keeps_order(job.guards[index]) then return job.guards[index] end
  end
end

local function find_obstacle(job, waited_for)
  local pool = job.guards[from] and paused_pool(job.route)
  if pool then return {guard = job.guards[from], action = Action.WAIT, due = now, reason = 'paused', pool = pool} end
  if job.guards[from] and has_predecessor(job) then
    return {guard = job.guards[from], action = Action.WAIT, due = now, reason = 'predecessor'}
  end
  local found = judge(job, from, waited_for)
  if not found and job.is_new and job.guards[from] and has_mark(job, Mark.REDELIVERED) then
    -- Only the room can count how often workers die under it.
    return {guard = job.guards[from], action = Action.WAIT, due = now, reason = 'order'}
  end
  local guard = not found and job.is_new and first_waiting_guard(job)
  local lane = guard and get_lane(call('ZRANGE', ROOM .. 'pooled:' .. job.route, '0', '0')[1] or '')
  return lane and {guard = guard, action = Action.WAIT, due = now, reason = 'order', pool = lane.line} or found
end

local function verdict_on(job, obstacle)
  if obstacle.action ~= Action.WAIT then return obstacle.action == Action.SKIP and 'skip' or 'fail' end
  if obstacle.reason ~= 'paused' and deadline_of(job, obstacle.guard) <= now then return 'expired' end
  if not job.is_new then return 'wait' end
  local resource = obstacle.guard.resource
  local line = get_line(obstacle.reason == 'oversize' and oversize_line(resource) or resource)
  local count = obstacle.pool and tonumber(call('HGET', ROOM .. 'waiting', job.route)) or line and line.jobs or 0
  if count >= args.max_waiting then return 'crowded' end
  return args.message == '' and 'unsent' or 'wait'
end

local function admit()
  settle_guards(read_settlements(args.give_back))
  local stored = args.claim ~= '' and get_job(args.id)
  local lane = stored and stored.lane and get_lane(stored.lane)
  local job = arrive()
  if not job then return {verdict = 'elsewhere'} end
  job.rules, job.guards = args.rules, read_guards(args.rules, from)
  record_maxima(job.guards)
  if args.send_rules ~= '' then replace_older_job(job, guard_of_kind(send_guards(), Kind.DEBOUNCE)) end

  local obstacle = find_obstacle(job, lane and lane.line)
  local verdict = obstacle and verdict_on(job, obstacle)
  if verdict == 'wait' then
    if obstacle.reason == 'paused' or (job.is_new and is_piled_up(job)) then add_mark(job, Mark.PILED_UP) end
    take_in(job)
    if obstacle.reason == 'predecessor' then take_position(job) else wait_for(job, obstacle) end
  elseif not job.is_new then
    job.live = true
    schedule('#' .. job.id, now + args.lease)
  end
  if obstacle then
    local guard, kind = obstacle.guard, KINDS[obstacle.guard.kind]
    return {
      verdict = verdict, position = guard.index - from, seconds_until_room = seconds_until(obstacle.due),
      cause = (verdict == 'fail' or verdict == 'expired') and kind.cause and kind.cause(guard) or nil,
    }
  end
  local grant = take_guards(job, from)
  for index = from, #job.guards do
    local guard = job.guards[index]
    local is_start = grant.taken[index - from + 1] == 'start'
    if is_start then
      charge(get_line(guard.resource), guard_level(job), job.tenant, guard.cost)
      charge_jobs(guard, guard.cost)
    end
  end
  return grant
end

local reply = cjson.encode(admit())
write_room()
return with_receipt(reply)
