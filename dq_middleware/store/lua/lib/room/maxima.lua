-- The latest max of each guard whose max is looked up. It replaces the max of the jobs that wait.
local jobs = require('room.jobs')
local units = require('call.units')

local maxima = {}

local function lifetime(ctx, guard)
  return ctx:ttl((guard.window or 0) + units.DAY)
end

function maxima.record(ctx, guard)
  local key, limit = 'max:' .. guard.resource, units.int(guard.max)
  if ctx:call('GET', key) ~= limit then table.insert(ctx.freed, guard.resource) end
  ctx:call('SET', key, limit, 'PX', lifetime(ctx, guard))
end

local function refresh_latest(ctx, guard)
  ctx.maxima = ctx.maxima or {}
  if ctx.maxima[guard.resource] == nil then
    ctx.maxima[guard.resource] = tonumber(ctx:call('GET', 'max:' .. guard.resource)) or false
    if not ctx.args.is_read_only then ctx:call('PEXPIRE', 'max:' .. guard.resource, lifetime(ctx, guard)) end
  end
  local limit = ctx.maxima[guard.resource]
  -- A job that no longer fits keeps its own max, so that it reaches a worker, which fails it.
  return limit and limit >= guard.cost and limit or guard.max
end

-- Gives the job the maxima that were looked up last, and returns it.
function maxima.update(ctx, job)
  local rule_text, updated = require('guards.rule_text'), nil
  for index, guard in ipairs(job.guards) do
    if guard.is_looked_up and refresh_latest(ctx, guard) ~= guard.max then
      -- Other jobs share the guards that this one has.
      updated = updated or rule_text.decode(job.rules)
      updated[index].max = refresh_latest(ctx, guard)
    end
  end
  if updated then jobs.set_rules(ctx, job, rule_text.encode(updated)) end
  return job
end

return maxima
