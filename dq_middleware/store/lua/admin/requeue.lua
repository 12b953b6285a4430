-- Takes waiting jobs out of the room, in two steps. First they are put off for a time, so that no worker starts them
-- while they are sent to the broker. Then they are removed. Without that second step they go on waiting.
-- selected.lua has another argument.
--
--arg sent_ids  json      of the jobs that the broker now has
--arg ids       json      of the next jobs to put off
--arg span      duration  for how long
--
-- Returns a list with a Withdrawal for each of `ids` that the room has, and then their messages.
--
-- In place of a claim, a job that is put off has `requeue:DUE`, with the time when it would have been due.

--writes
--include base
--include selected

local MOST_BYTES = 262144

local function put_off(job)
  local is_due = job.live or not (job.state == State.SNOOZING or job.state == State.DELAYED)
  local due = tonumber(match(job.claim, '^requeue:(%d+)$')) or is_due and 0 or scheduled('#' .. job.id) or 0
  if awaits_hold(job) then due = max(due, job.blocked) end
  leave_lane(job)
  end_claim(job)
  if is_due then job.state = State.SNOOZING end
  job.claim = 'requeue:' .. int(due)
  schedule('#' .. job.id, max(due, now + args.span))
  return due
end

allow_writes_when_full()
for _, id in ipairs(args.sent_ids) do
  local job = get_job(id)
  if job and match(job.claim, '^requeue:') then remove_job(job) end
end

local rows, reply, bytes = {}, {}, 0
for _, id in ipairs(args.ids) do
  local row, message = {id = id, state = 'later'}, ''
  if bytes < MOST_BYTES then
    local job, is_running = selected_job(id)
    row.state = is_running and 'running' or not job and 'gone'
      or has_mark(job, Mark.CANCELLED) and 'cancelled' or 'taken'
    if row.state == 'cancelled' then remove_job(job) end
    if row.state == 'taken' then
      row.id, row.sent, row.delay, message = job.id, int(job.sent), seconds_until(put_off(job)), message_of(job)
    end
  end
  rows[#rows + 1], reply[#rows + 2], bytes = row, message, bytes + #message
end
write_room()
reply[1] = cjson.encode(rows)
return reply
