-- Rate limits. rate_log.lua has their counts, and holds.lua what RetryAfter has done to them.
--
-- In a guard, `span` is the window. `extra` is the sum of 1 if starts are to be spaced evenly, and 2 if it is adaptive.
-- A check sets `ceiling`, which is the max or a live limit, and `limit`, which an adaptive guard may have below that.

--include rate_log
--include adaptive
--include holds

local rate = {keeps_order = true}

-- A provider that has refused a burst gets no other, so a lowered limit is paced too.
local function is_paced(guard)
  return guard.extra % 2 == 1 or guard.limit < guard.ceiling
end

local function interval_for(guard, cost)
  return floor(rate_span(guard) * min(1, cost / max(guard.limit, 1)))
end

function rate.check(guard)
  local ends, limit = changed_max(guard.key, string.sub(guard.variant, 2))
  guard.ceiling = ends and limit * 1000 or guard.max
  guard.limit = guard.extra >= 2 and min(guard.ceiling, working_limit(guard)) or guard.ceiling

  local cost = guard.held and 0 or guard.cost
  local log = read_log(guard)
  local due = holds[guard.key] or hold_time(guard.key)
  holds[guard.key], guard.is_watched = due, due > 0
  -- A job that is larger than the working limit has a window to itself.
  local allowed = max(guard.limit, min(guard.cost, guard.ceiling)) - (guard.reserved or 0)
  -- A limit of 0 is meant to stop every job.
  guard.is_oversize = cost > guard.ceiling and guard.ceiling > 0
  if cost > allowed then
    due = NEVER
  elseif log then
    local must_leave = log.total + cost - allowed
    if must_leave > log.base then
      local index = last_bucket_where(guard, log, function(_, before) return before < must_leave end)
      due = max(due, bucket(guard, log, index) + rate_span(guard))
    end
    if not guard.held and is_paced(guard) then due = max(due, log.paced) end
  end
  if due > now then return min(due, ends or NEVER) end
end

-- Sets when the next start may be. Returns whether this one came as soon as the pace let it.
local function keep_pace(guard, log)
  local lag, interval, is_smooth = now - log.paced, interval_for(guard, guard.cost), guard.extra % 2 == 1
  -- Keep the beat through the time that waking takes, or that would add up.
  local slack = is_smooth and 10000 or floor(guard.span / 20)
  local beat = lag <= slack and min(log.paced, now) or is_smooth and now or now - slack
  local credit = lag <= slack and log.credit or 0
  log.paced, log.credit = beat + max(0, interval - credit), max(0, credit - interval)
  return lag <= slack
end

-- With few jobs per window, the window holds a start back for longer than the pace does.
local function has_waited_for_window(guard)
  local log = logs[guard.state]
  return has_waiters(guard) and (log and cost_in_window(guard, log) or 0) + 2 * guard.cost > guard.limit
end

function rate.take(guard)
  local log = logs[guard.state] or new_log()
  local is_on_beat = is_paced(guard) and keep_pace(guard, log)
  if guard.extra >= 2 then
    local was_held_back = guard.limit < guard.ceiling and (is_on_beat or has_waited_for_window(guard))
    raise_limit(guard, was_held_back and min(max(0, now - log.last), guard.span) or 0)
  end
  append_cost(guard, log, guard.cost)
  return 'start'
end

function rate.finish()
  for state, log in pairs(logs) do
    if log.is_unwritten then call('LSET', state, '-1', log_tail(log.taken_by, log)) end
  end
end

-- Gives back a start that did not happen, or notes that a watched job has succeeded.
function rate.settle(guard, settlement)
  local granted = settlement.granted_at
  if settlement.ending == 'succeeded' then return note_success(guard.key, granted) end
  local log = settlement.ending == 'unused' and now - granted < guard.span and read_log(guard)
  if not log then return end
  if log.last == granted then log.paced = min(log.paced, granted) end
  remove_cost(guard, log, granted, guard.cost)
  notify(guard)
end

-- A start has cost more than was counted. The provider may count that only now, so it stays for a whole window.
function rate.add_debt(guard, cost)
  rate.check(guard)
  local log = logs[guard.state] or new_log()
  if is_paced(guard) then log.paced = min(now + rate_span(guard), max(log.paced, now) + interval_for(guard, cost)) end
  append_cost(guard, log, cost)
end

-- The start that was counted at `granted` has cost less.
function rate.refund(guard, granted, cost)
  rate.check(guard)
  local log = now - granted < guard.span and logs[guard.state]
  if not log then return end
  if is_paced(guard) then
    -- What does not bring the next start forward is credit for the ones after it, up to a small burst.
    local spare = interval_for(guard, cost)
    local sooner = min(spare, max(0, log.paced - now))
    local most = max(2 * interval_for(guard, guard.cost), floor(guard.span / 10))
    log.paced, log.credit = log.paced - sooner, min(log.credit + spare - sooner, most)
  end
  remove_cost(guard, log, granted, cost)
  notify(guard)
end

function rate.describe(guard, row)
  local log, adaptation = read_log(guard), adaptation_of(guard)
  if guard.max == 0 then
    if not (log or adaptation) then return end
    guard.max = log and tonumber(match(call('LINDEX', guard.state, '-1'), '(%d+)$') or 0) or adaptation.max
    guard.cost, guard.extra = min(1000, guard.max), 2
  end
  local due = rate.check(guard)
  row.used = log and cost_in_window(guard, log) / 1000 or 0
  row.max, row.configured_max = guard.limit / 1000, guard.max / 1000
  row.working_max = guard.extra >= 2 and adaptation and row.max or nil
  if due then
    row.state, row.room_in = hold_time(guard.key) > now and 'held' or 'full', seconds_until(due)
  end
end

-- The seconds until the job can start, if the jobs ahead cost what it does and the limit stays as it is.
function rate.estimate(guard, ahead)
  local cost, span = guard.cost, rate_span(guard) / SECOND
  if cost == 0 or cost > guard.limit then return seconds_until(rate.check(guard) or now) end
  if is_paced(guard) then return seconds_until(rate.check(guard) or now) + ahead * span * cost / guard.limit end
  local per_window = floor(guard.limit / cost)
  guard.cost = (ahead % per_window + 1) * cost
  return seconds_until(rate.check(guard) or now) + floor(ahead / per_window) * span
end
