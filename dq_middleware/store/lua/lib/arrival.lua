-- A job as a worker presents it, with a claim if it was woken.
--
--arg id        text
--arg route     text
--arg sent      text      when it was sent
--arg claim     text      the worker's claim on it, or empty
--arg rules     text      its guards, as JSON
--arg message   text      empty if the room has it, or if the worker hopes that it need not wait
--arg marks     text      see marks.lua
--arg lifetime  duration  until it is past its max_age, if it has one

-- Returns the job, out of any line, with `is_new` if the room does not have it.
-- Returns nothing if the room has it and this worker holds no claim: it was delivered twice.
local function arrive(from, lease_span)
  local id, sent, claim = args.id, args.sent, args.claim
  local job = load_job(id)
  if claim == '' and anyone_waits and not (job and job.sent == sent) then
    -- A retry can arrive before the attempt that failed has left the room.
    local other_id = id .. '+' .. sent
    id, job = job and other_id or id, load_job(other_id)
  end

  if not job then
    -- A sender's clock may run ahead, and its jobs must not be passed over for that long.
    local place = tonumber(sent) > now + SECOND and now or tonumber(sent)
    job = {
      id = id, route = args.route, place = place, sent = sent, since = now, at = 0, kept = 0, moves = 0, tail = '',
      is_new = true,
    }
  elseif job.claim ~= claim or job.state == State.CANCELLED then
    return nil
  else
    start_claim(job, claim, lease_span)
    job.waited_for = job.state == State.IN_LINE and job.guards[job.at].resource
    leave_line(job)
  end
  job.rules, job.guards, job.marks = args.rules, read_guards(args.rules, from), args.marks
  return job
end

-- Hands the job from the worker to the room. The caller then puts it in line or sets its timer.
local function take_in(job)
  if args.message ~= '' then keep_message(job, args.message) end
  if job.is_new then count_waiting(job, '1') else end_claim(job) end
  job.claim, job.revision = '-', revision_of(job.route)
  save_marks(job)
  if not args.lifetime then return job.is_new or call('ZREM', expiries(job.route), job.id) end
  set_expiry(job, now + args.lifetime)
  for _, guard in ipairs(job.guards) do
    if guard.kind == Kind.DEDUPLICATE then keep_key(guard, job.id, min(guard.max, now + args.lifetime)) end
  end
end
