-- Describes jobs in the waiting room.
--
--arg ids        json  of the jobs
--arg explains   flag  whether to add what holds each job up
--arg any_size   flag  whether to return large messages too
--
-- Returns a list with a JobRow for each job that the room has, and then their messages (empty for a large one).
local explanations = require('reading.explanations')
local jobs = require('room.jobs')
local SECOND = require('call.units').SECOND

local LARGEST_MESSAGE_SHOWN = 2048

local ctx = require('call.context').open(args)

local function row_of(job)
  local guard = explanations.guard_waited_for(ctx, require('room.maxima').update(ctx, job))
  local is_behind = job.state == require('constants.State').BEHIND_PREDECESSOR
  local set = job.set and require('room.sets').get(ctx, job.set)
  local row = {
    id = job.id, route = job.route, state = job.state, waited = math.max(0, ctx.now - job.since) / SECOND,
    age = (ctx.now - job.place) / SECOND, is_claimed = require('room.claims').lapses_at(ctx, job) ~= nil,
    is_cancelled = require('room.marks').has(job, require('constants.Mark').CANCELLED),
    is_ending = (job.cohort and require('room.cohorts').get(ctx, job.cohort) or {}).is_ending,
    is_held = is_behind and require('room.orders').block_of(ctx, job.order_key) ~= nil,
    resource = guard and guard.resource or is_behind and 'order:' .. job.order_key or nil,
    tenant = job.tenant, level = job.level, sent = string.format('%d', job.sent), job_set = set and set.name or nil,
  }
  -- A cancel marks a set's members one by one, but none of them starts meanwhile.
  if set and set.cancelled_at > 0 and not row.is_claimed then row.is_cancelled = true end
  row.snooze_reason = job.state == require('constants.State').SNOOZING and job.snooze_reason or nil
  if args.explains then explanations.explain(ctx, job, row, guard) else explanations.add_pauses(ctx, job, row) end
  return row
end

local rows, reply = {}, {}
for _, id in ipairs(args.ids) do
  local job = jobs.get(ctx, id)
  if job then
    rows[#rows + 1] = row_of(job)
    local is_shown = args.any_size or job.small_message ~= ''
      or ctx:call('HSTRLEN', 'messages', id) <= LARGEST_MESSAGE_SHOWN
    reply[#rows + 1] = is_shown and jobs.message_of(ctx, job) or ''
  end
end
reply[1] = cjson.encode(rows)
return reply
