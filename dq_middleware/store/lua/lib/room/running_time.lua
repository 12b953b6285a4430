-- Charges tenants for the time that their jobs have a thread, a lock or a slot.
local claims = require('room.claims')
local lines = require('room.lines')
local NO_TENANT = require('constants.Key').NO_TENANT

local running_time = {}

local max, min = math.max, math.min
-- Handling a job takes some time, whatever the clock says.
local SHORTEST = 100

local function charge_line(ctx, id, level, job, began)
  local line = lines.get(ctx, id)
  if not (line and line.contested_at) then return end
  local amount = began and max(SHORTEST, ctx.now - max(began, line.contested_at)) or 0
  require('room.ledgers').charge(ctx, line, require('room.ranks').level_text(level), job.tenant, amount)
end

-- The jobs of one call mostly have one route.
local function pools_of(ctx, route)
  if not (ctx.last_pools and ctx.last_pools.route == route) then
    ctx.last_pools = {route = route, of_queue = lines.queue_pool(route), of_route = lines.id_of('route', route)}
  end
  return ctx.last_pools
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
  local pools = pools_of(ctx, job.route)
  charge_line(ctx, pools.of_queue, job.thread_level, job, began)
  charge_line(ctx, pools.of_route, job.thread_level, job, began)
  for _, guard in ipairs(job.guards) do
    if guard.traits.is_exclusive then charge_line(ctx, guard.resource, job.level, job, began) end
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
