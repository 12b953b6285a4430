-- What all workers have done in the last minutes, for the console's charts.
--
-- room:activity:STEP  hash for one STEP of time since 1970. `waiting` is the number of waiting jobs at its first
--                     report. In thousandths, `completed` and `failed` count attempts, and `running` counts seconds.

local STEP, STEPS_KEPT = 5 * SECOND, 64
local ACTIVITY_COUNTS = {'running', 'completed', 'failed'}

local function activity_key(step)
  return ROOM .. 'activity:' .. int(step)
end

local function count_waiting_jobs()
  local total = 0
  for _, room in ipairs({PREFIX, ROOM}) do
    for _, count in ipairs(call('HVALS', room .. 'waiting')) do total = total + (tonumber(count) or 0) end
  end
  return total
end

-- The counts are spread over the `span` in which they arose. Else a step would have two reports or three, by chance.
local function record_activity(counts)
  local span, last = max(1, min(counts.span, 4 * STEP)), floor(now / STEP)
  for step = floor((now - span) / STEP), last do
    local key, part = activity_key(step), (min(now, (step + 1) * STEP) - max(now - span, step * STEP)) / span
    for _, name in ipairs(ACTIVITY_COUNTS) do
      if counts[name] > 0 then call('HINCRBY', key, name, int(counts[name] * part * 1000 + 0.5)) end
    end
    if step == last and call('HEXISTS', key, 'waiting') == 0 then
      call('HSET', key, 'waiting', int(count_waiting_jobs()))
    end
    call('PEXPIRE', key, ttl(STEPS_KEPT * STEP))
  end
end
