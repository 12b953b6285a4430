-- Where a job stands while it waits: in line, behind its predecessor, or away for a time.
local Action, Mark, State = require('constants.Action'), require('constants.Mark'), require('constants.State')
local cohorts = require('room.cohorts')
local ids = require('call.ids')
local jobs = require('room.jobs')
local lines = require('room.lines')
local lineup = require('room.lineup')
local marks = require('room.marks')
local schedule = require('room.schedule')

-- A job that has raised RetryAfter is back in line this much early, so that no later job gets in first.
local positions = {EARLY_RETURN = require('call.units').SECOND}

-- Whether the job has raised RetryAfter, and that time is not over.
function positions.awaits_hold(ctx, job)
  return (job.blocked_at or 0) > ctx.now
end

-- If the hold of such a job no longer stops it, this is when it may start at the earliest.
function positions.early_until(ctx, job)
  local ends = positions.awaits_hold(ctx, job) and math.min(job.blocked_at, job.since + positions.EARLY_RETURN)
  return ends and ends > ctx.now and ends
end

local function waits_for(ctx, job, guard)
  return guard.action == Action.WAIT and not require('guards.rules').is_paid(ctx, guard, job)
end

-- What parts the job's cohort from others. cohorts.py works out the same for a job that no guard has refused.
local function needs_of(ctx, job, blocker)
  local needs, has_other_keys, known = ' ', job.later_keys, job.cohort and cohorts.get(ctx, job.cohort)
  for _, guard in ipairs(job.guards) do
    local is_of_call = job.guards.batch and guard.index > job.guards.batch.index
    local is_need = (is_of_call or not guard.traits.is_often_per_job) and waits_for(ctx, job, guard)
      or (blocker and guard.resource == blocker.resource) or (known and ids.is_listed(known.needs, guard.resource))
    if is_need and not ids.is_listed(needs, guard.resource) then needs = needs .. guard.resource .. ' ' end
    has_other_keys = has_other_keys or not is_need
    -- A cohort's jobs run out of max_wait in order.
    if guard.max_wait > 0 then
      needs = needs .. string.format('%d ', positions.awaits_hold(ctx, job) and job.blocked_at or guard.max_wait)
    end
  end
  return has_other_keys and needs .. cohorts.OTHER_KEYS .. ' ' or needs
end

-- Takes the job from wherever it stands.
function positions.leave(ctx, job)
  local cohort = job.cohort and cohorts.get(ctx, job.cohort)
  if cohort then lineup.remove_member(ctx, cohort, cohorts.member_of(cohort.id, job)) end
  if jobs.is_away(job) then schedule.set(ctx, schedule.RETURN .. job.id, false) end
  job.state, job.cohort, job.requeue_due = State.OUT_OF_LINE, nil, nil
  jobs.put(ctx, job)
end

local function enter_cohort(ctx, job, needs, line_id, rank)
  positions.leave(ctx, job)
  local cohort = cohorts.find(ctx, job, needs, rank)
  lineup.add_job(ctx, cohort, job, line_id)
  job.state, job.cohort = State.IN_LINE, cohort.id
  if cohort.lacks then require('room.batches').record_arrival(ctx, cohort, job) end
  return cohort
end

-- `state` is SNOOZING or DELAYED.
function positions.send_away(ctx, job, state, ends)
  positions.leave(ctx, job)
  job.state = state
  schedule.set(ctx, schedule.RETURN .. job.id, ends)
end

function positions.put_behind_predecessor(ctx, job)
  positions.leave(ctx, job)
  job.state = State.BEHIND_PREDECESSOR
  local first = job.guards.batch and jobs.get(ctx, require('room.orders').first_ids(ctx, job.order_key, 1)[1] or '')
  local cohort = first and first.cohort and cohorts.get(ctx, first.cohort)
  if cohort then require('room.batches').record_arrival(ctx, cohort, job) end
end

-- A worker gets the job before all others and without its guards, to skip it, fail it or find it too old.
function positions.send_to_its_end(ctx, job)
  local ranks = require('room.ranks')
  local thread_level = marks.has(job, Mark.CANCELLED) and ranks.CANCELLED or ranks.ENDING
  local rank = string.format('%d %d %s', ranks.ENDING, thread_level, job.tenant)
  local needs = (job.guards[1] or job.later_keys) and ' ' .. cohorts.OTHER_KEYS .. ' ' or ' '
  enter_cohort(ctx, job, needs, lines.queue_pool(job.route), rank)
end

-- `obstacle` is as decisions.lua gives it, and the job is the one that met it.
function positions.record_refusal(ctx, cohort, job, obstacle)
  local guard = obstacle.guard
  if not cohort.refused_at then
    cohort.refused_at = string.format('%d', ctx.now)
    cohorts.put(ctx, cohort)
  end
  if cohort.line == guard.resource or cohort.line == lines.oversize_id(guard.resource) then
    local line = lines.get(ctx, cohort.line)
    lines.wake(ctx, line, obstacle.due)
    if line.contested_at and obstacle.reason ~= 'order' then
      line.refused_at = ctx.now
      lines.put(ctx, line)
    end
  end
  if guard.max_wait > 0 then
    schedule.set_by(ctx, schedule.DEADLINE .. cohort.id, require('room.deadlines').next_check(ctx, job, guard))
  end
end

-- Puts the job in a cohort that needs the obstacle's guard, and returns it. A new one goes into that guard's line.
function positions.wait_for(ctx, job, obstacle)
  local guard = obstacle.guard
  local needs, line_id, rank = needs_of(ctx, job, guard), obstacle.pool or guard.resource, nil
  job.blocked_at = cohorts.blocked_since(ctx, job)
  if obstacle.reason == 'oversize' then
    needs, line_id = needs .. 'over ', lines.oversize_id(guard.resource)
    rank = string.format('%d 0 %s', math.min(guard.cost, 7e12), job.tenant)
  elseif require('guards.rules').is_paid(ctx, guard, job) then
    -- Only a pause has stopped it, so it goes before the jobs that wait for the next period.
    rank = string.format('%d %d %s', require('room.ranks').ENDING + 1, job.thread_level, job.tenant)
  end
  local cohort = enter_cohort(ctx, job, needs, line_id, rank)
  positions.record_refusal(ctx, cohort, job, obstacle)
  return cohort
end

-- Tells a guard that acts at send that the job is due, and ends the job that it replaces.
function positions.record_due(ctx, job, guard)
  local record_due = require('guards.rules').kind_of(guard).record_due
  local replaced = record_due and record_due(ctx, guard, job)
  local older = replaced and jobs.get(ctx, replaced.id)
  if not older or older.is_claimed or marks.has(older, Mark.CANCELLED) then return end
  for _, its_guard in ipairs(older.guards) do
    if its_guard.kind == guard.kind and its_guard.ticket == replaced.ticket then
      marks.add(older, Mark.REPLACED)
      older.replaced_by = ids.message_of(job.id)
      return positions.send_to_its_end(ctx, older)
    end
  end
end

-- For a job that is due and has not been checked. A job with a scheduling layer or a job set is checked when its turn
-- for a thread comes. Any other returns to the line of its first guard, where new jobs do not pass it.
function positions.take(ctx, job)
  positions.leave(ctx, job)
  if marks.has(job, Mark.CANCELLED) or marks.has(job, Mark.REPLACED) then return positions.send_to_its_end(ctx, job) end
  for _, guard in ipairs(job.guards) do
    if guard.traits.acts_at_send then
      positions.record_due(ctx, job, guard)
      if marks.has(job, Mark.REPLACED) then return positions.send_to_its_end(ctx, job) end
    end
  end
  if job.order_key and require('room.orders').has_predecessor(ctx, job) then
    return positions.put_behind_predecessor(ctx, job)
  end
  local awaits_hold, is_pooled = positions.awaits_hold(ctx, job), job.set or marks.has(job, Mark.SCHEDULED)
  for _, guard in ipairs(job.guards) do
    local is_its_line = awaits_hold and guard.traits.obeys_holds or not (awaits_hold or is_pooled)
    if is_its_line and waits_for(ctx, job, guard) then
      return positions.wait_for(ctx, job, {guard = guard, due = ctx.now, reason = 'order'})
    end
  end
  enter_cohort(ctx, job, needs_of(ctx, job), lines.queue_pool(job.route))
end

return positions
