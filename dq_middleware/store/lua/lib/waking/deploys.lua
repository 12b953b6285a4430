-- Finds the waiting jobs whose layers were worked out by other code than workers have now (codes.lua).
--
-- If the limits differ, a worker checks the first job of a line again. If the keys differ, it checks every job. If the
-- scheduling layers differ, the route's jobs go through its revision line, where a worker places each anew in turn.
local codes = require('room.codes')
local ids = require('call.ids')

local deploys = {}

-- The code that the calling worker has for the route's actor, if it can run the route's jobs.
function deploys.own_code(ctx, route)
  ctx.own_codes = ctx.own_codes or {}
  local code = ctx.own_codes[route]
  if code == nil then
    local served = ctx.args.served
    code = ids.is_listed(served, ids.queue_of(route))
      and served:match('^%S+', (select(2, served:find(' ' .. ids.actor_of(route) .. '=', 1, true)) or #served) + 1)
    ctx.own_codes[route] = code or false
  end
  return code or false
end

function deploys.field_of(broker, actor)
  return broker .. actor
end

-- The code of the worker that started last.
local function latest_code(ctx, route)
  ctx.latest_codes = ctx.latest_codes or {}
  if ctx.latest_codes[route] == nil then
    ctx.latest_codes[route] = ctx:call('HGET', 'codes', deploys.field_of(ids.broker_of(route), ids.actor_of(route)))
  end
  return ctx.latest_codes[route]
end

local function current_code(ctx, route)
  return deploys.own_code(ctx, route) or latest_code(ctx, route)
end

function deploys.has_outdated_guards(ctx, job)
  local code = current_code(ctx, job.route)
  return code and codes.differ_in_guards(job.code, code)
end

function deploys.has_outdated_keys(ctx, cohort)
  local code = current_code(ctx, cohort.route)
  return code and codes.differ_in_keys(cohort.code, code)
end

-- A worker on its way out leaves jobs as they are, or it would undo what the newer workers have done.
function deploys.has_outdated_placement(ctx, cohort)
  local code = current_code(ctx, cohort.route)
  if not code or not codes.differ_in_placement(cohort.code, code) then return false end
  return not codes.differ_in_placement(latest_code(ctx, cohort.route) or code, code)
end

return deploys
