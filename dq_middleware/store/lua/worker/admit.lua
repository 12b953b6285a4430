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
  if args.claim ~= '' or args.give_back[1] or from > 1 then return nil end
  local job = {id = args.id, route = args.route, guards = read_guards(args.rules, from)}
  if not is_quiet(job.guards) then return nil end
  for _, guard in ipairs(job.guards) do
    if KINDS[guard.kind].check(guard, job) then return nil end
  end
  local in_room = call('HMGET', PREFIX .. 'jobs', job.id, job.id .. '+' .. args.sent)
  return not (in_room[1] or in_room[2]) and with_receipt(cjson.encode(take_guards(job, from)))
end

local early_reply = earlier_reply() or admit_unopposed()
if early_reply then return early_reply end

--slow path
--include decisions
--include room
--include arrival

local function find_obstacle(job)
  if job.guards[from] and control('actor:' .. actor_of(job.route)) then
    return {guard = job.guards[from], action = Action.WAIT, due = now, reason = 'paused'}
  end
  local waits_for = job.guards[job.at]
  return judge(job, from, job.at >= from and waits_for and waits_for.resource == job.waited_for and waits_for or nil)
end

local function verdict_on(job, obstacle)
  if obstacle.action ~= Action.WAIT then return obstacle.action == Action.SKIP and 'skip' or 'fail' end
  if (deadline_of(job, obstacle) or NEVER) <= now then return 'expired' end
  if not job.is_new then return 'wait' end
  if call('ZCARD', PREFIX .. 'line:' .. obstacle.guard.key) >= args.max_waiting then return 'crowded' end
  return args.message == '' and 'unsent' or 'wait'
end

local function admit()
  settle_guards(read_settlements(args.give_back))
  local job = arrive(from, args.lease)
  if not job then return {verdict = 'elsewhere'} end

  local obstacle = find_obstacle(job)
  local verdict = obstacle and verdict_on(job, obstacle)
  if verdict == 'wait' then
    if obstacle.reason == 'paused' or (job.is_new and is_piled_up(job)) then add_mark(job, Mark.PILED_UP) end
    take_in(job)
    put_in_line(job, obstacle)
  elseif not job.is_new then
    save_job(job)
  end
  if not obstacle then return take_guards(job, from) end
  return {verdict = verdict, position = obstacle.guard.index - from, seconds_until_room = seconds_until(obstacle.due)}
end

local reply = with_receipt(cjson.encode(admit()))
publish_schedules()
return reply
