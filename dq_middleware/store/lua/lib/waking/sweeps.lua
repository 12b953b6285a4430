-- A sweep has each line looked at once, a few at a time. It follows a deploy, or a change to a pattern.
local cohorts = require('room.cohorts')
local lines = require('room.lines')
local schedule = require('room.schedule')

local sweeps = {}

function sweeps.start(ctx)
  if ctx:call('EXISTS', 'cohorts') == 0 then return end
  ctx:call('DEL', 'sweep')
  schedule.set(ctx, schedule.SWEEP, ctx.now)
end

-- For an operator's command that may have emptied the room. No worker need come to end the sweep then.
function sweeps.end_if_empty(ctx)
  if ctx:call('EXISTS', 'cohorts') == 0 then ctx:call('ZREM', 'schedule', schedule.SWEEP) end
end

-- `look_at` gets each cohort that is in a line, with that line.
function sweeps.advance(ctx, look_at)
  local page = ctx:call('HSCAN', 'cohorts', ctx:call('GET', 'sweep') or '0', 'COUNT', '10')
  for index = 1, #page[2], 2 do
    local cohort = cohorts.get(ctx, page[2][index])
    local line = cohort and not lines.is_pool(cohort.line) and lines.get(ctx, cohort.line)
    if line then
      lines.wake(ctx, line, ctx.now)
      look_at(ctx, cohort, line)
    end
  end
  if tonumber(page[1]) == 0 then
    ctx:call('DEL', 'sweep')
    return schedule.set(ctx, schedule.SWEEP, false)
  end
  ctx:call('SET', 'sweep', page[1], 'PX', ctx:ttl(require('call.units').DAY))
  schedule.set(ctx, schedule.SWEEP, ctx.now)
end

return sweeps
