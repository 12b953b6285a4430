-- Records a provider's refusal. It lets no job start on the keys of these rate limits for a time, and lowers the
-- adaptive ones. A longer hold stands.
--
-- Once a job is a suspect, its refusal holds a key only if other jobs on that key are refused too, none succeeds,
-- and none waits that has not been tried.
--
--arg starts         list      `{rule, granted_at}` for each start that the provider has refused
--arg span           duration
--arg id             text      of the job, or empty outside one
--arg number         number    how many times in a row the job has been refused
--arg earlier_start  number    when its start before this one was granted
--
-- Returns `held`, `alone` if it has held no key, or `at_fault` if other jobs succeed on all the keys.

--include base
--include room

local MOST_JOBS_READ = 200
local is_suspect = args.number >= Refusals.SUSPECT

-- A caller of `acquire` counts as one, and a line that is too long to read is taken to have one.
local function has_untried_job(guard)
  if count_callers(guard.resource) > 0 then return true end
  local line, ids = get_line(guard.resource), {}
  if not line or line.jobs > MOST_JOBS_READ then return line and true end
  for _, entry in ipairs(entries_with(line.id .. ' ', int(MOST_JOBS_READ))) do
    for _, member in ipairs(members_with(QUEUED, string.sub(entry, -8), int(MOST_JOBS_READ))) do
      ids[#ids + 1] = string.sub(member, 25)
    end
  end
  for _, id in ipairs(ids) do
    local job = get_job(id)
    if job and not has_mark(job, Mark.REFUSED) then return true end
  end
end

-- Returns whether to hold the key, and whether another job has succeeded on it.
local function record_refusal(guard)
  local key = guard.key
  local refusals = read_refusals(key)
  local other_at = refusals.by == args.id and refusals.other_at or refusals.at
  call('HSET', refusals_key(key), 'at', int(now), 'by', args.id, 'other_at', int(other_at))
  outlive(refusals_key(key), args.span + DAY)
  local has_success = args.earlier_start > 0 and refusals.succeeded_at >= args.earlier_start
  local are_all_refused = other_at >= max(1, args.earlier_start) and not has_success
  return not is_suspect or (are_all_refused and not has_untried_job(guard)), has_success
end

local function hold(key, ends)
  call('SET', hold_key(key), int(max(ends, hold_time(key))), 'KEEPTTL')
  -- The job's next refusal is judged by how the jobs that start until then have fared.
  outlive(hold_key(key), args.span + (args.number + 1 >= Refusals.SUSPECT and DAY or 0))
end

local function hold_all()
  local is_known, holds_any, is_at_fault = {}, false, args.number > Refusals.SUSPECT
  for _, start in ipairs(args.starts) do
    local guard = read_guard(start.rule)
    if not is_known[guard.key] then
      local is_held, has_success = record_refusal(guard)
      hold(guard.key, is_held and now + args.span or now)
      is_known[guard.key], holds_any, is_at_fault = true, holds_any or is_held, is_at_fault and has_success
    end
    if guard.extra >= 2 and args.number == 1 then
      rate.check(guard)
      local log = read_log(guard)
      lower_limit(guard, start.granted_at, log and cost_in_window(guard, log) or 0, now + args.span)
    end
  end
  return holds_any and 'held' or is_at_fault and 'at_fault' or 'alone'
end

return hold_all()
