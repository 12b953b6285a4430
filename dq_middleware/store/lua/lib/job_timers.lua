-- The steps for the items of the schedule (schedule.lua) that are about one job or one lane.

local function step_timer(id)
  local job = get_or_rebuild_job(id)
  local claimed_until = job and job.live and claim_lapses_at(job, worker.due_at)
  schedule('#' .. id, claimed_until or false)
  if claimed_until or not job or not (job.live or job.state == State.SNOOZING or job.state == State.DELAYED) then
    return
  end
  leave_lane(job)
  if job.live then
    add_mark(job, Mark.REDELIVERED)
    -- An outage lets claims lapse too. Otherwise the job may be what killed its worker, so it goes to the back.
    if (tonumber(call('ZSCORE', HOLD_UPS, 'outage')) or 0) < worker.due_at - args.lease then
      job.deaths, job.place = job.deaths + 1, tonumber(next_fence())
      if has_mark(job, Mark.ALONE) then job.crashes = job.crashes + 1 end
    end
    -- With no max_crashes, or a high one, it stays away for longer each time.
    if job.crashes > 5 then
      end_claim(job)
      job.state = State.SNOOZING
      return schedule('#' .. id, now + min(3600 * SECOND, SECOND * 2 ^ (job.crashes - 5)))
    end
  else
    if job.state == State.SNOOZING and was_held_up(job, worker.due_at) then add_mark(job, Mark.PILED_UP) end
    -- `max_wait` starts after the snooze.
    job.since, job.blocked = now, (job.blocked or 0) > now and job.blocked or nil
  end
  return_to_line(job)
end

-- The job goes to a worker without its guards, for Dramatiq to find it too old.
local function step_expiry(id)
  local job = get_or_rebuild_job(id)
  schedule('!' .. id, job and now + args.lease or false)
  if not job or job.live then return end
  -- If it is not too old after all, the worker has it snooze for the rest of this time.
  if job.state == State.SNOOZING or job.state == State.DELAYED then job.blocked = scheduled('#' .. id) or nil end
  send_to_its_end(job)
end

local function step_deadline(id)
  local lane = get_lane(id)
  schedule('$' .. id, false)
  local job = lane and first_job(lane)
  for _, guard in ipairs(job and job.guards or {}) do
    if guard.resource == resource_of(lane.line) and guard.max_wait > 0 then
      local due = next_deadline_check(job, guard)
      if due > now or job.live then return schedule('$' .. id, max(due, now + 1000)) end
      job.blocked = select(2, deadline_of(job, guard))
      schedule('$' .. id, now)
      return send_to_its_end(job)
    end
  end
end

-- The jobs of a lane whose record is gone take their positions anew, one at a time.
local function step_lost_lane(id)
  local member = not get_lane(id) and members_with(QUEUED, id, '1')[1]
  schedule('?' .. id, member and now or false)
  if not member then return end
  call('ZREM', QUEUED, member)
  local job = get_job(string.sub(member, 25))
  if job and job.lane == id then return_to_line(job) end
end
