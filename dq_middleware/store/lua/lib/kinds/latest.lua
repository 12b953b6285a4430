-- The newest job wins. The state is the lease of the job that runs, and guards/versions.lua knows which is the newest.
local Action, Mark = require('constants.Action'), require('constants.Mark')
local holders = require('guards.holders')
local ids = require('call.ids')
local leases = require('guards.leases')
local marks = require('room.marks')
local units = require('call.units')
local versions = require('guards.versions')

local latest = {keeps_order = true}

-- The waiting job has been skipped, and its successor is still to have its place.
local VACANT = '-'

function latest.check(ctx, guard, _, reserved)
  guard.limit = 1
  if versions.successor(ctx, guard) then return ctx.now, Action.SKIP end
  if reserved and reserved >= 1 then return units.NEVER end
  return not guard.is_passed and leases.full_until(ctx, guard, 1) or nil
end

latest.successor = versions.successor

function latest.take(ctx, guard, job, take_holder)
  if guard.ticket > 0 then versions.set(ctx, guard, 'started', job.id) end
  return leases.take(ctx, guard, take_holder(), ctx.args.lease)
end

-- The job will never run, so no other may give way to it.
local function withdraw(ctx, guard)
  versions.forget(ctx, guard, 'waiting')
  versions.forget(ctx, guard, 'newest')
end

-- `replaced:WORKER` has the jobs that the worker is to interrupt, each with its successor.
-- Returns that key, the holder's field in it, and the worker.
local function request_for(holder, ticket)
  local running = holders.decode(holder)
  return 'replaced:' .. running.worker, string.format('%d %s', ticket, running.job_id), running.worker
end

function latest.settle(ctx, guard, settlement)
  if settlement.holder == '' then return withdraw(ctx, guard) end
  local key, field = request_for(settlement.holder, guard.ticket)
  local was_replaced = ctx:call('HDEL', key, field) == 1
  -- A job that a later guard has refused is still waiting.
  if settlement.ending ~= 'unused' then versions.forget(ctx, guard, 'waiting') end
  -- The job may come back as a retry, or from the dead letters.
  if settlement.ending == 'ended' and not was_replaced then versions.keep_for_dead_letter(ctx, guard) end
  if not leases.remove(ctx, guard, settlement.holder) then return 'lost' end
end

function latest.describe(ctx, guard, row)
  row.used, row.max, row.configured_max = require('guards.lease_listing').count_live(ctx, guard.resource), 1, 1
  if row.used > 0 then row.state = 'full' end
end

local function interrupt_older(ctx, guard, id)
  local started = versions.get(ctx, guard, 'started')
  local is_older = started and started.ticket < guard.ticket
  for _, holder in ipairs(is_older and require('guards.lease_listing').live_holders(ctx, guard) or {}) do
    local key, field, worker = request_for(holder, started.ticket)
    if ctx:call('HSETNX', key, field, ids.message_of(id)) == 1 then
      ctx:call('PEXPIRE', key, ctx:ttl(units.DAY))
      require('room.schedule').notify_workers(ctx, require('constants.Key').NOTICE .. worker, ctx.now)
    end
  end
end

-- The job surely exists, so older ones give way to it from now on.
local function record_as_newest(ctx, guard, id)
  local newest = versions.get(ctx, guard, 'newest')
  if newest and newest.ticket >= guard.ticket then return end
  versions.set(ctx, guard, 'newest', id)
  if guard.cancels_running then interrupt_older(ctx, guard, id) end
end

-- For a message that was sent earlier and has made a detour, the guard's `ticket` is the time of that send.
function latest.reserve_send(ctx, guard, send)
  local sent = guard.ticket > 0 and guard.ticket or send.sent
  return 'latest_ticket', sent and versions.late_ticket(ctx, guard, sent, send) or versions.issue_ticket(ctx, guard)
end

-- A job that will be too old to run stands for no other.
function latest.confirm_send(ctx, guard, send)
  if send.lifetime <= send.delay then return end
  record_as_newest(ctx, guard, send.id)
  versions.keep(ctx, guard, send.delay)
end

function latest.extend_for_retry(ctx, guard, send)
  versions.keep(ctx, guard, send.delay)
end

function latest.record_entry(ctx, guard, _, due_at)
  versions.keep(ctx, guard, due_at - ctx.now)
end

function latest.record_due(ctx, guard, job)
  -- The jobs before it have given way to it, so no lock may turn it away.
  marks.add(job, Mark.PILED_UP)
  if guard.ticket == 0 then return nil end
  job.replaced_by = versions.successor(ctx, guard)
  if job.replaced_by then return marks.add(job, Mark.REPLACED) end
  record_as_newest(ctx, guard, job.id)
  local waiting = versions.get(ctx, guard, 'waiting')
  if waiting and waiting.ticket > guard.ticket then return nil end
  local replaced = waiting and waiting.ticket < guard.ticket and waiting
  local older = replaced and require('room.jobs').get(ctx, replaced.id)
  local has_place = replaced and replaced.id == VACANT or older and not older.is_claimed
  if has_place or (waiting and not replaced and job.is_new) then job.place = math.min(job.place, waiting.place) end
  versions.set_waiting(ctx, guard, job.id, job.place)
  return replaced
end

function latest.record_end(ctx, guard, job, outcome)
  if outcome.frees_keys then return withdraw(ctx, guard) end
  if outcome.is_dead_letter then versions.keep_for_dead_letter(ctx, guard) end
  local waiting = versions.get(ctx, guard, 'waiting')
  if not (waiting and waiting.id == job.id) then return end
  if versions.successor(ctx, guard) then return versions.set_waiting(ctx, guard, VACANT, job.place) end
  versions.forget(ctx, guard, 'waiting')
end

return latest
