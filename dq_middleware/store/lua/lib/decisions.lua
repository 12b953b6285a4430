-- Decides a job's guards together, among the jobs that wait.

--include guards
--include marks
--include lines
--kinds at_send

local function keeps_order(guard)
  local keeps = not guard.held and KINDS[guard.kind].keeps_order
  return keeps == true or (keeps == 'if it waits' and guard.action == Action.WAIT)
end

-- Returns nothing if the guard has room for the job. Else: the guard, what to do, when to look again, and why.
local function obstacle(guard, job)
  local pause_ends = guard.action ~= Action.RUN and control('pause:' .. guard.key)
  if pause_ends then
    return {guard = guard, action = Action.WAIT, due = min(pause_ends, now + DAY), reason = 'paused'}
  end

  local due, action = KINDS[guard.kind].check(guard, job)
  local reason = action == Action.WAIT and 'own lock' or 'full'
  if not due and anyone_waits and keeps_order(guard) then due, reason = behind_older_job(guard, job), 'order' end
  if not due then return nil end
  if guard.action == Action.RUN then
    guard.is_over_limit = true
    return nil
  end
  action = action or guard.action
  -- Jobs that a pause, an outage or max_stuck has piled up would otherwise all meet the first of them here.
  if action ~= Action.WAIT and KINDS[guard.kind].is_exclusive and is_piled_up(job) then action = Action.WAIT end
  return {guard = guard, action = action, due = due, reason = reason}
end

-- The first obstacle in the order written, except that the guard the job waits for is asked first.
local function judge(job, from, waits_for)
  local found = waits_for and obstacle(waits_for, job)
  for index = from, #job.guards do
    if found then break end
    if job.guards[index] ~= waits_for then found = obstacle(job.guards[index], job) end
  end
  return found
end
