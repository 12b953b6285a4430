-- A job as a worker presents it, fresh from the broker or woken.
--
-- ARGV[4]  its id          ARGV[5]  its route         ARGV[6]  when it was sent
-- ARGV[7]  the worker's claim on it, or empty         ARGV[8]  its guards, as JSON
-- ARGV[9]  its message; empty if the room has it, or the worker hopes that it need not wait
-- The script's last two arguments are its marks (marks.lua), and the time until it is past its max_age, or empty.

local given_message, given_marks, lifetime = ARGV[9], ARGV[#ARGV - 1], tonumber(ARGV[#ARGV])

-- Returns the job, out of any line, with `is_new` if the room does not have it.
-- Returns nothing if the room has it and this worker holds no claim: it was delivered twice.
local function arrive(from, lease_span)
  local id, sent, claim = ARGV[4], ARGV[6], ARGV[7]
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
      id = id, route = ARGV[5], place = place, sent = sent, since = now, at = 0, kept = 0, moves = 0, tail = '',
      is_new = true,
    }
  elseif job.claim ~= claim or job.state == 'x' then
    return nil
  else
    start_claim(job, claim, lease_span)
    job.waited_for = job.state == 'w' and job.guards[job.at].resource
    leave_line(job)
  end
  job.spec, job.guards, job.marks = ARGV[8], read_guards(ARGV[8], from), given_marks
  return job
end

-- Hands the job from the worker to the room. The caller then seats it or sets its timer.
local function take_in(job)
  if given_message ~= '' then keep_message(job, given_message) end
  if job.is_new then count_waiting(job, '1') else end_claim(job) end
  job.claim, job.revision = '-', revision_of(job.route)
  save_marks(job)
  if not lifetime then return job.is_new or call('ZREM', expiries(job.route), job.id) end
  set_expiry(job, now + lifetime)
  for _, guard in ipairs(job.guards) do
    if guard.kind == 'u' then keep_key(guard, job.id, min(guard.max, now + lifetime)) end
  end
end
