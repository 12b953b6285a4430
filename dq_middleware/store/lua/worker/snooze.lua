-- Puts a job to wait for a time. arrival.lua declares the arguments that describe the job.
-- Nothing changes if the room already has it.
--
--arg span    duration
--arg cause   text      after `snooze` or a suspect's `crash` the job goes to the back of its line, and after
--                      `retry_after` or `other` it keeps its place

--include base
--include room
--include arrival

-- A job whose rate limit is held for as long as it snoozes waits in that line, so that no later job gets in first.
local function held_guard(job)
  for _, guard in ipairs(args.cause == 'retry_after' and job.guards or {}) do
    local ends = KINDS[guard.kind].has_window and tonumber(call('GET', PREFIX .. 'hold:' .. guard.key))
    if ends and ends > now + args.span - SECOND and guard.action == Action.WAIT then return guard, ends end
  end
end

local function snooze()
  local job = arrive()
  if not job then return 'OK' end
  take_in(job)
  -- The worker knows only the guards that the job has come to. Those of a job that joined at its send are all known.
  if not has_mark(job, Mark.SCHEDULED) then set_rules(job, args.rules) end
  if args.cause == 'snooze' or args.cause == 'retry_after' then job.deaths = 0 end
  local guard, ends = held_guard(job)
  if guard then
    -- `max_wait` starts after the snooze.
    job.since, job.blocked, job.waits_apart = now, max(now, ends), true
    wait_for(job, {guard = guard, due = ends})
  else
    -- Jobs that were sent within one tick of a clock have places just after it.
    local goes_back = args.cause == 'snooze' or args.cause == 'crash'
    if goes_back then job.place = max(now + args.span, next_fence() + 999) end
    job.state, job.blocked = State.SNOOZING, nil
    schedule('#' .. job.id, now + args.span)
  end
  write_room()
  return 'OK'
end

return earlier_reply() or with_receipt(snooze())
