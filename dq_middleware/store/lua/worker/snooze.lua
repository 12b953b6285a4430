-- Puts a job to wait for a time. arrival.lua declares the arguments that describe the job.
-- Nothing changes if the room already has it.
--
--arg span    duration
--arg cause   text      after `snooze` or `backoff` the job goes to the back of its line, and after `retry_after` or
--                      `other` it keeps its place. A `backoff` follows many RetryAfter in a row.

--include base
--include room
--include arrival

-- When the hold on the job's rate limit ends, if it lasts for as long as the job snoozes.
local function hold_ends(job)
  for _, guard in ipairs(args.cause == 'retry_after' and job.guards or {}) do
    local ends = KINDS[guard.kind].has_window and hold_time(guard.key)
    if ends and ends > max(now, now + args.span - SECOND) and guard.action == Action.WAIT then return ends end
  end
end

local function snooze()
  local job = arrive()
  if not job then return 'OK' end
  -- The worker knows only the guards that the job has come to. Those of a job that joined at its send are all known.
  if not has_mark(job, Mark.SCHEDULED) then set_rules(job, args.rules) end
  take_in(job)
  if args.cause ~= 'other' then job.deaths, job.crashes = 0, 0 end
  if args.cause == 'snooze' then job.marks = string.gsub(job.marks, Mark.REFUSED, '') end
  if args.cause == 'retry_after' or args.cause == 'backoff' then add_mark(job, Mark.REFUSED) end
  -- Jobs that were sent within one tick of a clock have places just after it.
  if args.cause == 'snooze' or args.cause == 'backoff' then job.place = max(now + args.span, next_fence() + 999) end
  -- A job whose limit is held returns to that line a second early, so that no later job gets in first.
  job.state, job.blocked = State.SNOOZING, hold_ends(job)
  local ends = now + args.span - (job.blocked and SECOND or 0)
  if job.blocked and ends <= now then
    job.since = now
    take_position(job)
  else
    schedule('#' .. job.id, ends)
  end
  write_room()
  return 'OK'
end

return earlier_reply() or with_receipt(snooze())
