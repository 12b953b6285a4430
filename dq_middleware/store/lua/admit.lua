-- Decides neighbouring guards for one job: takes all of them, or none and maybe puts the job to wait.
--
-- ARGV[4..9]  the job (arrival.lua)
-- ARGV[10]    the index of the first guard to decide; the job has passed those before it
-- ARGV[11]    the worker's name          ARGV[12]  the lease
-- ARGV[13]    the most jobs that may wait on a key
-- ARGV[14]    an earlier grant to give back first, as settlements (kinds.lua), or empty
-- ARGV[15..]  more of the job (arrival.lua)
--
-- Returns JSON, one of:
--   ["run", NOW, HOLDER, LETTERS]
--   [VERDICT, GUARD_INDEX, TIME_UNTIL_ROOM], where the verdict is `wait`, `skip`, `fail`, `expired` (past
--       max_wait), `crowded` (too many wait) or `unsent` (it must wait: call again with the message)
--   ["elsewhere"]: the room already has this job

--include base
--include kinds

local from, lease_span = tonumber(ARGV[10]), tonumber(ARGV[12])

local function grant(job)
  return {'run', int(now), take_guards(job, from, ARGV[11], lease_span)}
end

-- A new job that finds room, and no line, on all its keys.
local function admit_unopposed()
  if ARGV[7] ~= '' or ARGV[14] ~= '' or from > 1 then return nil end
  local job = {id = ARGV[4], route = ARGV[5], guards = read_guards(ARGV[8], from)}
  if not is_quiet(job.guards) then return nil end
  for _, guard in ipairs(job.guards) do
    if KINDS[guard.kind].check(guard, job) then return nil end
  end
  local in_room = call('HMGET', V .. 'jobs', job.id, job.id .. '+' .. ARGV[6])
  return not (in_room[1] or in_room[2]) and with_receipt(cjson.encode(grant(job)))
end

local early_reply = earlier_reply() or admit_unopposed()
if early_reply then return early_reply end

--include guards
--include room
--include arrival

local function find_obstacle(job)
  if job.guards[from] and control('actor:' .. actor_of(job.route)) then
    return {guard = job.guards[from], action = 'w', due = now, reason = 'paused'}
  end
  local waits_for = job.guards[job.at]
  return judge(job, from, job.at >= from and waits_for and waits_for.resource == job.waited_for and waits_for or nil)
end

local function verdict_on(job, obstacle)
  if obstacle.action ~= 'w' then return obstacle.action == 's' and 'skip' or 'fail' end
  if (deadline_of(job, obstacle) or NEVER) <= now then return 'expired' end
  if not job.is_new then return 'wait' end
  if call('ZCARD', V .. 'line:' .. obstacle.guard.key) >= tonumber(ARGV[13]) then return 'crowded' end
  return given_message == '' and 'unsent' or 'wait'
end

local function admit()
  if ARGV[14] ~= '' then settle_guards(read_settlements(ARGV[14])) end
  local job = arrive(from, lease_span)
  if not job then return {'elsewhere'} end

  local obstacle = find_obstacle(job)
  local verdict = obstacle and verdict_on(job, obstacle)
  if verdict == 'wait' then
    if obstacle.reason == 'paused' or (job.is_new and is_piled_up(job)) then add_mark(job, PILED_UP) end
    take_in(job)
    seat(job, obstacle)
  elseif not job.is_new then
    save_job(job)
  end
  if obstacle then return {verdict, obstacle.guard.index, int(max(0, obstacle.due - now))} end
  return grant(job)
end

local reply = with_receipt(cjson.encode(admit()))
publish_agendas()
return reply
