-- Works through schedules, and claims for a worker the jobs that can start.
-- The script must have the arguments `worker`, `lease` and `free_threads`.

-- These bound a call's time in Redis. A worker that is left with due work calls again.
local MAX_STEPS, MAX_BYTES = 24, 262144
-- A job that has changed lines this often is losing to newer jobs on each key in turn.
local PATIENT_MOVES = 3
local SWEEPS = PREFIX .. 'sweeps'

-- How long an item that has raised an error is left alone.
local AFTER_AN_ERROR = 5 * SECOND

-- Like load_job, but it sets a damaged record aside. If the job's message is still there, the job is due with no
-- guards, and a worker works them out again.
local function load_or_rebuild(route, id)
  local job, damaged = load_job(id)
  if job and job.route == route then return job end
  -- A job with another route has moved there, unless that route does not exist.
  if job and call('EXISTS', schedule_key(job.route)) == 0 then damaged = call('HGET', JOBS, id) end
  if not damaged then return nil end
  set_aside('jobs', id, damaged)
  job = {
    id = id, route = route, place = now, sent = int(now), since = now, revision = '0', state = State.OUT_OF_LINE,
    at = 0, kept = 0, moves = 0, claim = '-', rules = '[]', guards = {}, tail = match(damaged, '\nz.*$') or '',
  }
  if job.tail == '' and call('HEXISTS', MESSAGES, id) == 0 then return remove_job(job) end
  save_job(job)
  schedule(route, '#' .. id, now)
  return job
end

local function claim_job(job, worker, grant)
  local snooze_left = job.state == State.SNOOZING and max(0, (scheduled(job.route, '#' .. job.id) or 0) - now) or 0
  start_claim(job, next_fence(), args.lease)
  save_job(job)
  worker.free_threads = worker.free_threads - 1
  worker.bytes = worker.bytes + message_size(job)
  worker.claims[#worker.claims + 1] = {
    id = job.id, route = job.route, token = job.claim, is_cancelled = job.state == State.CANCELLED, rules = job.rules,
    marks = match(marks_of(job), '^%l*'), waited_seconds = (now - job.since) / SECOND,
    snooze_seconds = snooze_left / SECOND, grant = grant,
  }
end

-- Whether all that can hold up the line of `blocker` also holds up every job in the line of `guard`.
local function waits_behind(guard, head, blocker)
  local theirs = common_resources(blocker, head_of(blocker, head.route))
  return shared_resources(theirs, (common_resources(guard, head))) == theirs
end

-- To keep a place idles that guard, so a rate limit is only kept for a wait that is shorter than its window.
local function keeps_place(job, here, obstacle)
  if job.moves <= PATIENT_MOVES or obstacle.reason ~= 'full' or not keeps_order(here) then return false end
  return not KINDS[here.kind].has_window or (KINDS[obstacle.guard.kind].has_window and obstacle.due - now <= here.span)
end

-- Moves a line's head to the line of the guard that blocks it. If the jobs behind it would only follow,
-- their line goes dormant instead: a backlog never moves back and forth.
local function change_line(job, here, obstacle)
  local blocker, positions = obstacle.guard, {[job.at] = true, [job.kept] = true}
  job.moves = min(job.moves + 1, 9)
  remove_from_lines(job)
  job.kept = here.resource ~= blocker.resource and keeps_place(job, here, obstacle) and here.index or 0
  put_in_line(job, obstacle)
  if job.kept > 0 then enter_line(job, here, obstacle.due) end

  for index, guard in ipairs(job.guards) do
    local head = head_of(guard, job.route)
    if guard.resource == here.resource and (job.kept > 0 or guard.resource == blocker.resource) then
      schedule(job.route, guard.resource, obstacle.due)
    elseif head and guard.resource ~= blocker.resource
        and (positions[index] or scheduled(job.route, guard.resource) == DORMANT) then
      local sleeps = head.place >= job.place and keeps_order(blocker) and waits_behind(guard, head, blocker)
      schedule(job.route, guard.resource, sleeps and DORMANT or now)
    end
  end
end

-- The steps return true if they need a thread that the worker does not have.
local function step_line(route, resource, worker)
  local variant, key = match(resource, '^([^:]*):(.*)$')
  local line = {variant = variant, key = key, resource = resource}
  local head = head_of(line, route)
  local job = head and load_or_rebuild(route, head.id)
  local here = job and job.state == State.IN_LINE
    and job.guards[job.guards[job.at].resource == resource and job.at or job.kept]
  if not here or line_member(job, here) ~= head.member then
    if head then call('ZREM', PREFIX .. 'line:' .. key, head.member) end
    return close_line_if_empty(line, route)
  end
  if job.live then return schedule(route, resource, now + args.lease) end

  local obstacle = judge(job, 1, here)
  if obstacle and obstacle.action == Action.WAIT and job.revision == revision_of(route) then
    if obstacle.guard.index ~= job.at or here.index ~= job.at then return change_line(job, here, obstacle) end
    return schedule(route, resource, obstacle.due)
  end

  if worker.free_threads == 0 then return true end
  if obstacle then
    -- It is to be skipped or failed, or a deploy may have changed its guards. A worker decides,
    -- and until then the job keeps its position.
    schedule(route, resource, now + args.lease)
    return claim_job(job, worker)
  end
  leave_line(job)
  -- Still due, but behind the lines that were served before it, so that keys take turns.
  if head_of(line, route) then schedule(route, resource, now - MAX_STEPS + #worker.claims) end
  claim_job(job, worker, take_guards(job, 1))
end

local function step_timer(route, id, worker)
  local job = load_or_rebuild(route, id)
  if not job then return unschedule(route, '#' .. id) end
  local mark = job.live and Mark.REDELIVERED
    or job.state == State.SNOOZING and was_held_up(job, scheduled(route, '#' .. id)) and Mark.PILED_UP
  if mark then
    add_mark(job, mark)
    save_marks(job)
  end
  if job.state == State.SNOOZING then
    -- `max_wait` starts after the snooze.
    count_waiting(job, '-1')
    job.since = now
    count_waiting(job, '1')
  end
  if job.live or job.state == State.SNOOZING then return return_to_line(job) end
  if worker.free_threads == 0 then return true end
  claim_job(job, worker)
end

-- The job goes to a worker without its guards, for Dramatiq to find it too old.
local function step_expiry(route, id, worker)
  local job = load_or_rebuild(route, id)
  touched_routes[route] = true
  if not job then
    call('ZREM', expiries(route), id)
    return
  end
  if not job.live then
    if worker.free_threads == 0 then return true end
    claim_job(job, worker)
  end
  set_expiry(job, now + args.lease)
end

-- After a deploy, has each line looked at once, a few at a time so that due work goes on in between.
local function step_sweep(route)
  local page = call('ZSCAN', schedule_key(route), call('HGET', SWEEPS, route) or '0', 'COUNT', '20')
  for index = 1, #page[2], 2 do
    local item = page[2][index]
    if match(item, '^%l') then schedule_by(route, item, now) end
  end
  if tonumber(page[1]) == 0 then
    call('HDEL', SWEEPS, route)
    return unschedule(route, '~')
  end
  call('HSET', SWEEPS, route, page[1])
  schedule(route, '~', now)
end

local function step(route, item, worker)
  if item == '~' then return step_sweep(route) end
  if string.sub(item, 1, 1) == '#' then return step_timer(route, string.sub(item, 2), worker) end
  if string.sub(item, 1, 1) == '!' then return step_expiry(route, string.sub(item, 2), worker) end
  if match(item, '^%w+:') then return step_line(route, item, worker) end
  set_aside(Key.SCHEDULE .. route, item, '')
  unschedule(route, item)
end

-- An error in one item must not stop the others.
local function protected_step(route, item, worker)
  local is_done, result = pcall(step, route, item, worker)
  if is_done then return result end
  if refusal then error(refusal) end
  if string.find(tostring(result), 'DQSETASIDE', 1, true) then return end
  set_aside(Key.SCHEDULE .. route, item, type(result) == 'table' and tostring(result.err) or tostring(result))
  if string.sub(item, 1, 1) ~= '!' then return schedule(route, item, now + AFTER_AN_ERROR) end
  call('ZREM', expiries(route), string.sub(item, 2))
end

-- The route's first schedule item, or `!JOB_ID` for an expiry, which a pause does not put off; and when to look at it.
local function next_item(route)
  local first = call('ZRANGE', schedule_key(route), '0', '0', 'WITHSCORES')
  if not first[1] then touched_routes[route] = true end
  local due = max(tonumber(first[2]) or NEVER, control('actor:' .. actor_of(route)) or 0)
  local expiring, expires_at = first_expiry(route)
  if expiring and expires_at <= max(due, now) then return '!' .. expiring, expires_at end
  return first[1], due
end

-- Takes turns among `routes`. Returns the claims, and when these routes next need a look.
local function wake_routes(routes)
  local worker = {free_threads = args.free_threads, bytes = 0, claims = {}}
  local next_due, steps, turn = NEVER, 0, 1
  while routes[turn] do
    local route = routes[turn]
    local item, due = next_item(route)
    if steps >= MAX_STEPS or worker.bytes >= MAX_BYTES or due > now or protected_step(route, item, worker) then
      next_due = min(next_due, due)
    else
      steps, routes[#routes + 1] = steps + 1, route
    end
    turn = turn + 1
  end
  return worker.claims, next_due
end

-- The claims' messages follow the reply. A repeated call has only the reply to find them by.
local function with_messages(reply, claims)
  local parts = {reply}
  for index, claim in ipairs(claims or cjson.decode(reply).claims or {}) do parts[index + 1] = message_of(claim.id) end
  return parts
end
