-- Debounce in the waiting room: a newer job replaces the one of its key that waits, and takes its place in line.
-- The field `waiting` of a burst (debounce.lua) is `TICKET JOB_ID PLACE` of its newest job that has not started.

local function guard_of_kind(guards, kind)
  for _, guard in ipairs(guards) do
    if guard.kind == kind then return guard end
  end
end

local function end_replaced_job(id, ticket)
  local job = get_job(id)
  local guard = job and not job.live and guard_of_kind(job.guards, Kind.DEBOUNCE)
  if not guard or guard.extra ~= ticket or has_mark(job, Mark.CANCELLED) then return end
  add_mark(job, Mark.REPLACED)
  send_to_its_end(job)
end

-- The job is due, and in no lane. `guard` is its debounce guard, if it has one.
local function replace_older_job(job, guard)
  if not guard then return end
  -- The jobs before it have given way to it, so no lock may turn it away.
  add_mark(job, Mark.PILED_UP)
  local ticket, id, place = match(call('HGET', burst_key(guard), 'waiting') or '', '^(%d+) (%S+) (%d+)$')
  ticket = tonumber(ticket)
  if guard.extra < max(1, ticket or 0, burst_field(guard, 'ran')) then return end
  -- A job that will be too old to run stands for no other.
  if has_mark(job, Mark.EXPIRES) and (scheduled('!' .. job.id) or NEVER) < guard.extra + guard.span then return end
  note_arrival(guard, job)
  if ticket and ticket < guard.extra then end_replaced_job(id, ticket) end
  if ticket and (ticket < guard.extra or job.is_new) then job.place = min(job.place, tonumber(place)) end
  set_burst_field(guard, 'waiting', format('%d %s %d', guard.extra, job.id, job.place))
end
