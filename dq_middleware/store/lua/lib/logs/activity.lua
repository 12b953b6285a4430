-- What all workers have done in the last minutes, for the console's charts.
--
-- There is a hash for each STEP of time since 1970. `waiting` is the number of waiting jobs at its first report. In
-- thousandths, `completed` and `failed` count attempts, and `running` counts seconds.
local units = require('call.units')

local activity = {STEP = 5 * units.SECOND, COUNTS = {'running', 'completed', 'failed'}}

local max, min, floor, STEP = math.max, math.min, math.floor, activity.STEP
local STEPS_KEPT = 64

function activity.key_of(step)
  return 'activity:' .. units.int(step)
end

local function count_waiting_jobs(ctx)
  local total = 0
  for _, count in ipairs(ctx:call('HVALS', 'waiting')) do total = total + (tonumber(count) or 0) end
  return total
end

-- The counts are spread over the `span` in which they arose. Else a step would have two reports or three, by chance.
function activity.record(ctx, counts)
  local now = ctx.now
  local span, last = max(1, min(counts.span, 4 * STEP)), floor(now / STEP)
  for step = floor((now - span) / STEP), last do
    local key, part = activity.key_of(step), (min(now, (step + 1) * STEP) - max(now - span, step * STEP)) / span
    for _, name in ipairs(activity.COUNTS) do
      if counts[name] > 0 then ctx:call('HINCRBY', key, name, units.int(counts[name] * part * 1000 + 0.5)) end
    end
    if step == last and ctx:call('HEXISTS', key, 'waiting') == 0 then
      ctx:call('HSET', key, 'waiting', units.int(count_waiting_jobs(ctx)))
    end
    ctx:call('PEXPIRE', key, ctx:ttl(STEPS_KEPT * STEP))
  end
end

return activity
