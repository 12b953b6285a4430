-- The working limit of an adaptive rate limit. It exists from a provider's refusal until it is back at the max.
-- Its record is `LOWERED_TO WAITED LOWERED_AT USED_AT MAX`. WAITED is how long jobs have waited for the limit since.
--
-- Each probe that fails costs a hold, so the limit grows as TCP CUBIC's window does. It soon comes close to where the
-- provider refused, reaches that point after PROBE_WINDOWS, and from there grows faster and faster.
local rate_log = require('guards.rate_log')
local units = require('call.units')

local adaptive = {}

local max, min, floor = math.max, math.min, math.floor
local DECREASE, PROBE_WINDOWS = 0.85, 10
local IDLE = 3600 * units.SECOND

function adaptive.key_of(resource)
  return 'a' .. resource:sub(2)
end

-- A process is out of the callers' queue while its turn is decided.
local function has_waiters(ctx, guard)
  return guard.has_waiting_caller or ctx:call('HEXISTS', 'lines', guard.resource) == 1
    or ctx:call('EXISTS', 'caller-queue:' .. guard.resource) == 1
end

local function read(ctx, guard)
  local key = adaptive.key_of(guard.resource)
  local text = ctx:call('GET', key)
  local lowered_to, waited, lowered_at, used_at, most = string.match(text or '', '^(%d+) (%d+) (%d+) (%d+) (%d+)')
  if text and not lowered_to then require('call.damage').set_key_aside(ctx, key) end
  return lowered_to ~= nil and {
    lowered_to = tonumber(lowered_to), waited = tonumber(waited), lowered_at = tonumber(lowered_at),
    max = tonumber(most), is_forgotten = used_at + IDLE <= ctx.now and not has_waiters(ctx, guard),
  }
end

local function write(ctx, guard, adaptation, used_at)
  ctx.adaptations[guard.resource] = adaptation
  local text = string.format('%d %d %d %d %d',
    adaptation.lowered_to, adaptation.waited, adaptation.lowered_at, used_at, guard.max)
  ctx:call('SET', adaptive.key_of(guard.resource), text, 'PX', ctx:ttl(used_at - ctx.now + IDLE + guard.window))
end

function adaptive.get(ctx, guard)
  ctx.adaptations = ctx.adaptations or {}
  if ctx.adaptations[guard.resource] == nil then ctx.adaptations[guard.resource] = read(ctx, guard) end
  local adaptation = ctx.adaptations[guard.resource]
  return adaptation and not adaptation.is_forgotten and adaptation
end

function adaptive.working_limit(ctx, guard)
  local adaptation = adaptive.get(ctx, guard)
  if not adaptation then return units.NEVER end
  local progress = 1 + (adaptation.waited / guard.window / PROBE_WINDOWS - 1) ^ 3
  return floor(min(units.NEVER, adaptation.lowered_to / DECREASE ^ min(progress, 200)))
end

-- With few jobs per window, the window holds a start back for longer than the pace does.
local function has_waited_for_window(ctx, guard, log)
  return has_waiters(ctx, guard) and rate_log.cost_within(ctx, log, guard.window) + 2 * guard.cost > guard.limit
end

-- At each start. The limit rises by how long it has held that start back.
function adaptive.raise(ctx, guard, log, is_on_beat)
  local adaptation = ctx.adaptations[guard.resource]
  if not adaptation then return end
  if guard.limit < guard.ceiling and (is_on_beat or has_waited_for_window(ctx, guard, log)) then
    adaptation.waited = adaptation.waited + min(max(0, ctx.now - log.last), guard.window)
  end
  if adaptive.working_limit(ctx, guard) < max(guard.max, guard.ceiling) then
    return write(ctx, guard, adaptation, ctx.now)
  end
  ctx.adaptations[guard.resource] = false
  ctx:call('DEL', adaptive.key_of(guard.resource))
end

-- A provider has refused the start that was granted at `granted`. The guard has just been checked.
function adaptive.lower(ctx, guard, granted, hold_ends)
  local adaptation = adaptive.get(ctx, guard)
  -- A start from before the last decrease is part of the same burst of refusals.
  if (adaptation and granted <= adaptation.lowered_at) or guard.ceiling == 0 then return end
  local used = rate_log.cost_within(ctx, rate_log.get(ctx, guard), guard.window)
  -- The refusal may have another cause, so a nearly empty window counts for no more than a halving.
  local lowered_to = max(guard.limit / 2, DECREASE * min(guard.limit, used))
  -- Below one job per window, a lower limit would slow nothing but its own recovery.
  local lowest = min(guard.limit, max(1, guard.ceiling / 1000, min(guard.cost, guard.ceiling / 2)))
  write(ctx, guard, {lowered_to = floor(max(lowered_to, lowest)), waited = 0, lowered_at = ctx.now}, hold_ends)
end

return adaptive
