-- Takes waiting jobs out of the room, in two steps. First they are put off for a time, so that no worker starts them
-- while they are sent to the broker. Then they are removed. Without that second step they go on waiting.
--
--arg sent_ids  json      of the jobs that the broker now has
--arg ids       json      of the next jobs to put off
--arg until_at  number    jobs that began to wait after this time are left alone
--arg span      duration  for how long
--
-- Returns a list with a Withdrawal for each of `ids`, and then their messages.
--writes
local jobs = require('room.jobs')
local life = require('room.life')
local schedule = require('room.schedule')
local State = require('constants.State')

local MOST_BYTES = 262144

local ctx = require('call.context').open(args)

-- Returns when the job would have been due.
local function put_off(job)
  local due = job.requeue_due or schedule.get(ctx, schedule.RETURN .. job.id) or ctx.now
  due = math.max(due, job.blocked_at or 0)
  local state = job.state == State.DELAYED and job.state or State.SNOOZING
  life.put_back(ctx, job, state, math.max(due, ctx.now + args.span))
  job.claim, job.requeue_due = nil, due
  return due
end

-- Returns the Withdrawal, and the message.
local function withdraw(id)
  local job, is_running = require('room.operators').chosen_job(ctx, id, args.until_at)
  if not job then return {id = id, state = is_running and 'running' or 'gone'}, '' end
  life.follow_set_cancel(ctx, job)
  if require('room.marks').has(job, require('constants.Mark').CANCELLED) then
    life.finish(ctx, job, 'discarded')
    return {id = id, state = 'cancelled'}, ''
  end
  local row = {id = id, state = 'taken', sent = string.format('%d', job.sent), delay = ctx:seconds_until(put_off(job))}
  row.final_progress = job.final_progress
  return row, jobs.message_of(ctx, job)
end

ctx:allow_writes_when_full()
for _, id in ipairs(args.sent_ids) do
  local job = jobs.get(ctx, id)
  if job and job.requeue_due then life.finish(ctx, job, 'done') end
end
local rows, reply, bytes = {}, {}, 0
for index, id in ipairs(args.ids) do
  rows[index], reply[index + 1] = {id = id, state = 'later'}, ''
  if bytes < MOST_BYTES then rows[index], reply[index + 1] = withdraw(id) end
  bytes = bytes + #reply[index + 1]
end
require('room.changes').write(ctx)
require('waking.sweeps').end_if_empty(ctx)
reply[1] = cjson.encode(rows)
return reply
