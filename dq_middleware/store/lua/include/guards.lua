-- Decides a job's guards together, among the jobs that wait.

--include kinds
--include marks
--include lines
--include debounce
--include deduplicate

KINDS.d, KINDS.u = debounce, deduplicate

local function keeps_order(guard)
  local kind = guard.kind
  return not guard.held and (kind == 'r' or kind == 'l' or kind == 'c' or (kind == 't' and guard.action == 'w'))
end

-- Returns nothing if the guard has room for the job. Else: the guard, what to do, when to look again, and why.
local function obstacle(guard, job)
  local pause_ends = guard.action ~= 'r' and control('pause:' .. guard.key)
  if pause_ends then return {guard = guard, action = 'w', due = min(pause_ends, now + DAY), reason = 'paused'} end

  local due, action = KINDS[guard.kind].check(guard, job)
  local reason = action == 'w' and 'own lock' or 'full'
  if not due and anyone_waits and keeps_order(guard) then due, reason = behind_older_job(guard, job), 'order' end
  if not due then return nil end
  if guard.action == 'r' then
    guard.over = true
    return nil
  end
  action = action or guard.action
  -- Jobs that a pause, an outage or max_stuck has piled up would otherwise all meet the first of them here.
  if action ~= 'w' and KINDS[guard.kind] == lease and is_piled_up(job) then action = 'w' end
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
