-- Charges tenants for the time that their jobs have a thread, a lock or a slot.
local claims = require('room.claims')
local lines = require('room.lines')
local NO_TENANT = require('constants.Key').NO_TENANT

local running_time = {}

local max, min = math.max, math.min
-- Handling a job takes some time, whatever the clock says.
local SHORTEST = 100

-- `beginnings` has the time at which each of the tenant's jobs began, for those that have ended.
local function charge_line(ctx, id, level, tenant, beginnings)
  local line, amount = lines.get(ctx, id), 0
  if not (line and line.contested_at) then return end
  for _, began in ipairs(beginnings) do amount = amount + max(SHORTEST, ctx.now - max(began, line.contested_at)) end
  require('room.ledgers').charge(ctx, line, require('room.ranks').level_text(level), tenant, amount)
end

local function charge_pools(ctx, job, beginnings)
  charge_line(ctx, lines.queue_pool(job.route), job.thread_level, job.tenant, beginnings)
  charge_line(ctx, lines.id_of('route', job.route), job.thread_level, job.tenant, beginnings)
end

local function charge_gathered(ctx)
  local gathered = ctx.gathered_charges
  if gathered.job then charge_pools(ctx, gathered.job, gathered.beginnings) end
end

local function gather(ctx, job, began)
  local gathered = ctx.gathered_charges
  local last = gathered.job
  if not (last and last.tenant == job.tenant and last.route == job.route and last.thread_level == job.thread_level) then
    charge_gathered(ctx)
    gathered.job, gathered.beginnings = job, {}
  end
  gathered.beginnings[#gathered.beginnings + 1] = began
end

-- Calls `step`, and charges a pool once for each run of jobs that are alike. `step` must not read a pool's turns.
function running_time.charge_in_runs(ctx, step)
  ctx.gathered_charges = {}
  local is_done, problem = pcall(step)
  charge_gathered(ctx)
  ctx.gathered_charges = nil
  if not is_done then error(problem, 0) end
end

-- `began` is there for a job that has ended.
local function charge(ctx, job, estimate, began)
  if job.tenant ~= NO_TENANT then
    local tenants = require('room.tenants')
    local tenant = tenants.get(ctx, job.tenant)
    tenant.running = max(0, tenant.running + min(estimate, 1) - min(job.estimate, 1))
    tenant.pending = tenant.running > 0 and max(0, tenant.pending + estimate - job.estimate) or 0
    if began then
      local took = ctx.now - began
      tenant.estimate = math.floor((max(SHORTEST, took) + (tenant.estimate or took) * 3) / 4)
    end
    tenants.put(ctx, tenant)
  end
  job.estimate = estimate
  if ctx.gathered_charges then gather(ctx, job, began) else charge_pools(ctx, job, {began}) end
  for _, guard in ipairs(job.guards) do
    if guard.traits.is_exclusive then charge_line(ctx, guard.resource, job.level, job.tenant, {began}) end
  end
end

-- Until a tenant has finished a job, each is taken to be long, so that it cannot fill every thread with long ones.
function running_time.charge_start(ctx, job)
  local estimate = job.tenant ~= NO_TENANT and require('room.tenants').get(ctx, job.tenant).estimate
  charge(ctx, job, max(1, estimate or 10e6))
end

-- A job that outruns its estimate is expected to take as long again, which counts against its tenant at once.
-- Returns whether the job has changed.
function running_time.charge_overrun(ctx, job, lease)
  local elapsed = ctx.now - claims.made_at(job.claim)
  if job.tenant == NO_TENANT or job.estimate == 0 or elapsed <= lease / 6 then return false end
  if job.estimate >= elapsed + lease / 2 then return false end
  charge(ctx, job, math.floor(2 * elapsed + lease))
  return true
end

-- Only the worker knows the `run_time` for which the job had a thread.
function running_time.charge_end(ctx, job)
  charge(ctx, job, 0, max(claims.made_at(job.claim), job.run_time and ctx.now - job.run_time or 0))
end

return running_time
