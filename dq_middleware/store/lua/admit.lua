-- Decides neighbouring guards for one job: takes all of them, or none and maybe puts the job to wait.
--
-- ARGV[4..9]  the job (arrival.lua)
-- ARGV[10]    the index of the first guard to decide; the job has passed those before it
-- ARGV[11]    the worker's name          ARGV[12]  the lease
-- ARGV[13]    the most jobs that may wait on a key
-- ARGV[14]    an earlier grant to give back first, as settlements (guards.lua), or empty
--
-- Returns JSON, one of:
--   ["run", NOW, HOLDER, LETTERS]
--   [VERDICT, GUARD_INDEX, TIME_UNTIL_ROOM], where the verdict is `wait`, `skip`, `fail`, `expired` (past
--       max_wait), `crowded` (too many wait) or `unsent` (it must wait: call again with the message)
--   ["elsewhere"]: the room already has this job

--include base
--include guards
--include room
--include arrival

local from, lease_span = tonumber(ARGV[10]), tonumber(ARGV[12])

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
  if ARGV[14] ~= '' then settle_guards(ARGV[14]) end
  local job = arrive(from, lease_span)
  if not job then return {'elsewhere'} end

  local obstacle = find_obstacle(job)
  local verdict = obstacle and verdict_on(job, obstacle)
  if verdict == 'wait' then
    take_in(job)
    seat(job, obstacle)
  elseif not job.is_new then
    save_job(job)
  end
  if obstacle then return {verdict, obstacle.guard.index, int(max(0, obstacle.due - now))} end
  return {'run', int(now), take_guards(job, from, ARGV[11], lease_span)}
end

local reply = earlier_reply() or with_receipt(cjson.encode(admit()))
publish_agendas()
return reply
