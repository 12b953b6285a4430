-- Spaces a rate limit's starts evenly. The log's `paced` is when the next start may be, and its `credit` is time that
-- refunds have given back. The guard has just been checked.
local rate_log = require('guards.rate_log')

local pace = {}

local max, min, floor = math.max, math.min, math.floor

local function interval_for(ctx, guard, cost)
  return floor(rate_log.span_of(ctx, guard.window) * min(1, cost / max(guard.limit, 1)))
end

-- Sets when the next start may be. Returns whether this one came as soon as the pace let it.
function pace.advance(ctx, guard, log)
  local now = ctx.now
  local lag, interval = now - log.paced, interval_for(ctx, guard, guard.cost)
  -- Keep the beat through the time that waking takes, or that would add up.
  local slack = guard.is_smooth and 10000 or floor(guard.window / 20)
  local beat = lag <= slack and min(log.paced, now) or guard.is_smooth and now or now - slack
  local credit = lag <= slack and log.credit or 0
  log.paced, log.credit = beat + max(0, interval - credit), max(0, credit - interval)
  return lag <= slack
end

function pace.add_debt(ctx, guard, log, cost)
  local latest = ctx.now + rate_log.span_of(ctx, guard.window)
  log.paced = min(latest, max(log.paced, ctx.now) + interval_for(ctx, guard, cost))
end

-- What does not bring the next start forward is credit for the ones after it, up to a small burst.
function pace.refund(ctx, guard, log, cost)
  local spare = interval_for(ctx, guard, cost)
  local sooner = min(spare, max(0, log.paced - ctx.now))
  local most = max(2 * interval_for(ctx, guard, guard.cost), floor(guard.window / 10))
  log.paced, log.credit = log.paced - sooner, min(log.credit + spare - sooner, most)
end

return pace
