-- Describes limits.
--
--arg limits      json  `{resource, max}` for each. The max is 0 if the caller does not know it.
--arg with_waits  flag  whether to say how long each tenant has waited
--
-- Returns a list with a LimitRow for each.
local rules = require('guards.rules')
local usage = require('reading.usage')

-- These are no guards, but are shown like them.
local OTHERS = {hold = usage.of_hold, order = usage.of_order, tenant = usage.of_tenant}

local ctx = require('call.context').open(args)

-- The first job that waits for a limit has its numbers as they are now configured. That job follows.
local function guard_of(resource, known_max)
  local job = require('reading.samples').any_job_for(ctx, resource)
  for _, guard in ipairs(job and require('room.maxima').update(ctx, job).guards or {}) do
    if guard.resource == resource then return guard, job end
  end
  local variant, kind, window, key = resource:match('^((%l)(%d*)):(.*)$')
  local guard = rules.decode({kind, require('constants.Action').WAIT, key})
  guard.variant, guard.resource, guard.window, guard.max = variant, resource, tonumber(window), known_max
  return guard
end

-- Returns nothing unless it is this limit that holds the jobs up.
local function seconds_to_clear(guard, job, row)
  local line = require('room.lines').get(ctx, guard.resource)
  if row.state == 'open' or row.paused + row.unserved > 0 or row.has_more_waiting or (line or {}).behind then
    return nil
  end
  local from = require('controls.lookup').key_pause(ctx, guard.key) or ctx.now
  local time, is_open_ended = require('reading.forecasts').start_time(ctx, guard, job, row.waiting - 1, from)
  return not is_open_ended and ctx:seconds_until(time) or nil
end

local function describe(limit)
  local variant, key = limit.resource:match('^([^:]*):(.*)$')
  if OTHERS[variant] then return OTHERS[variant](ctx, key) end
  local guard, job = guard_of(limit.resource, limit.max)
  local row = usage.of_guard(ctx, guard, args.with_waits)
  if job and row.max and rules.kind_of(guard).estimate then
    row.cost, row.clears_in = guard.cost / 1000, seconds_to_clear(guard, job, row)
  end
  return row
end

local rows = {}
for index, limit in ipairs(args.limits) do rows[index] = describe(limit) end
return cjson.encode(rows)
