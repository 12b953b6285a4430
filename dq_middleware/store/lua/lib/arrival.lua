-- A job as a worker or a sender presents it, with a claim if it was woken.
--
--arg id        text
--arg route     text
--arg sent      number    when it was sent
--arg claim     text      the worker's claim on it, or empty
--arg rules     text      its guards, as JSON
--arg message   text      empty if the room has it, or if the worker hopes that it need not wait
--arg marks     text      see format.py
--arg lifetime  duration  until it is past its max_age, if it has one
--arg code      text      see jobs.lua, for this and the next
--arg rank      text      a job that the room has keeps its own
--arg send_rules  text    the rules of its guards that act at send, between spaces. It may not have come to them yet.

local function send_guards()
  return read_guards('[' .. string.gsub(args.send_rules, ' ', ',') .. ']', 1)
end

-- The room must know these guards in order to keep and free their keys.
local function add_send_rules(job)
  for rule, kind in string.gmatch(args.send_rules, '(%["(%l)%S+)') do
    if not guard_of_kind(job.guards, kind) then
      set_rules(job, string.sub(job.rules, 1, -2) .. (job.guards[1] and ',' or '') .. rule .. ']')
    end
  end
end

-- Returns the job, out of any lane, with `is_new` if the room does not have it.
-- Returns nothing if the room has it and the caller holds no claim: it was delivered twice.
local function arrive()
  local id = args.id
  local job = get_job(id)
  if args.claim == '' and job and job.sent ~= args.sent then
    -- A retry can arrive before the attempt that failed has left the room.
    id = id .. '+' .. int(args.sent)
    job = get_job(id)
  end
  if not job then
    job = new_job(id, args.route, args.sent)
    if args.rank ~= '' then set_rank(job, args.rank) end
  elseif job.claim ~= args.claim or has_mark(job, Mark.CANCELLED) then
    return nil
  else
    leave_lane(job)
    job.state = State.OUT_OF_LINE
  end
  local is_scheduled, expires = has_mark(job, Mark.SCHEDULED), has_mark(job, Mark.EXPIRES)
  local is_alone = has_mark(job, Mark.ALONE)
  job.marks, job.code = string.gsub(args.marks, Mark.EXPIRES, ''), args.code
  if is_scheduled then add_mark(job, Mark.SCHEDULED) end
  if is_alone then add_mark(job, Mark.ALONE) end
  if expires then add_mark(job, Mark.EXPIRES) end
  return job
end

-- Hands the job to the room, with the rules that it has. The caller then gives it a position or a timer.
local function take_in(job)
  if args.message ~= '' then keep_message(job, args.message) end
  add_send_rules(job)
  end_claim(job)
  job.claim = job.claim == NONE and NONE or 'back:' .. int(now)
  local unique, lifetime = guard_of_kind(job.guards, Kind.DEDUPLICATE), args.lifetime or NEVER
  -- A job that will be too old to run stands for no other.
  if unique and lifetime > (args.delay or 0) then
    keep_key(unique, job.id, min(key_ends_in_room(unique), now + lifetime))
  end
  if not args.lifetime then return has_mark(job, Mark.EXPIRES) and schedule('!' .. job.id, false) end
  add_mark(job, Mark.EXPIRES)
  schedule('!' .. job.id, now + args.lifetime)
end
