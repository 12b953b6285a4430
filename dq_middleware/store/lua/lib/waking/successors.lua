-- Gives the next job in a lock's line a lease beside the holder's. The worker starts it once the holder has ended.
local deploys = require('waking.deploys')
local fronts = require('room.fronts')
local jobs = require('room.jobs')
local leases = require('guards.leases')
local lines = require('room.lines')
local starts = require('waking.starts')

local successors = {}

local function has_waiting_caller(ctx, guard)
  local queue = ctx.has_callers and require('callers.queue')
  local account = queue and queue.account_of(ctx, guard.resource)
  return account and queue.trim_to_first(ctx, account)
end

-- `running` has the `id`, the `token` and the `holder` of the job that has the lock.
function successors.claim(ctx, running)
  local job = jobs.get(ctx, running.id)
  local guard = job and job.claim == running.token and job.guards[1]
  local line = guard and lines.awake(ctx, guard.resource)
  if not line or line.contested_at or line.saved or has_waiting_caller(ctx, guard) then return end
  if ctx:call('ZCARD', guard.resource) ~= 1 or not leases.is_live(ctx, guard, running.holder) then return end
  local cohort = fronts.advance_to_cohort(ctx, line)
  local successor = cohort and starts.next_job(ctx, cohort)
  if not successor or successor.is_claimed or successor.deaths > 0 or successor.rules ~= job.rules then return end
  if deploys.own_code(ctx, successor.route) ~= successor.code then return end
  if require('room.positions').awaits_hold(ctx, successor) then return end
  if ctx.pattern_lengths and require('controls.lookup').is_paused(ctx, successor) then return end
  fronts.record_turn(ctx, line, cohort)
  starts.start_one(ctx, successor, cohort, line).follows = running.token
  ctx.worker.free_threads = ctx.worker.free_threads + 1
end

return successors
