-- Records a provider's refusal. It lets no job start on the keys of these rate limits for a time, and lowers the
-- adaptive ones. A longer hold stands.
--
-- Once a job is a suspect, its refusal holds a key only if other jobs on that key are refused too, and none succeeds.
--
--arg starts         list      `{rule, granted_at}` for each start that the provider has refused
--arg span           duration
--arg id             text      of the job, or empty outside one
--arg number         number    how many times in a row the job has been refused
--arg earlier_start  number    when its start before this one was granted
--
-- Returns `held`, `alone` if it has held no key, or `at_fault` if other jobs succeed on all the keys.

--include base
--include guards

local is_suspect = args.number >= Refusals.SUSPECT

-- Returns whether to hold the key, and whether another job has succeeded on it.
local function record_refusal(key)
  local refusals = read_refusals(key)
  local other_at = refusals.by == args.id and refusals.other_at or refusals.at
  call('HSET', refusals_key(key), 'at', int(now), 'by', args.id, 'other_at', int(other_at))
  outlive(refusals_key(key), args.span + DAY)
  local has_success = args.earlier_start > 0 and refusals.succeeded_at >= args.earlier_start
  return not is_suspect or (other_at >= args.earlier_start and other_at > 0 and not has_success), has_success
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
      local is_held, has_success = record_refusal(guard.key)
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
