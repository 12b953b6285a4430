-- Rate limits. `rWINDOW:KEY` is a list of buckets, oldest first, each `LAST BEFORE`: the time of its last
-- start, and the running total of cost before it. A bucket spans 1/2000 of the window at most, and leaves
-- the window with its last start. The last bucket also carries the log's summary. Costs are thousandths.
-- `hold:KEY` is the time until which RetryAfter holds the key.
--
-- In a guard, `span` is the window, and `extra` is 1 if starts are to be spaced evenly.

local rate = {keeps_order = true}
local BUCKETS = 2000
-- What this call has read, by key.
local logs, holds = {}, {}

-- A job starts a moment after Redis lets it, so starts stay in the window for a margin longer.
-- Workers report the starts that come later than half of it (correct_starts.lua).
local function rate_span(guard)
  return guard.span + (clock_is_set and 0 or max(5000, floor(guard.span / BUCKETS)))
end

local function read_log(guard)
  if logs[guard.state] then return logs[guard.state] end
  local tail = call('LINDEX', guard.state, '-1')
  if not tail then return nil end
  local last, before, opened, total, base, closed, paced = match(tail, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
  if not last then
    holds[guard.key] = nil
    return set_key_aside(guard.state)
  end
  logs[guard.state] = {
    last = tonumber(last), before = tonumber(before), opened = tonumber(opened), total = tonumber(total),
    base = tonumber(base), closed = tonumber(closed), paced = tonumber(paced), buckets = {},
  }
  return logs[guard.state]
end

local function log_tail(guard, log)
  return format('%d %d %d %d %d %d %d %d',
    log.last, log.before, log.opened, log.total, log.base, log.closed, log.paced, guard.max)
end

local function bucket(guard, log, index)
  if index == log.closed then return log.last, log.before end
  if log.buckets[index] then return unpack(log.buckets[index]) end
  local last, before = match(call('LINDEX', guard.state, int(index)) or '', '^(%d+) (%d+)')
  if not last then
    logs[guard.state], holds[guard.key] = nil, nil
    set_key_aside(guard.state)
    -- connection.py makes the call again.
    error('DQSETASIDE')
  end
  log.buckets[index] = {tonumber(last), tonumber(before)}
  return unpack(log.buckets[index])
end

local function write_bucket(guard, log, index, last, before)
  if index == log.closed then
    log.last, log.before = last, before
  else
    log.buckets[index] = nil
    call('LSET', guard.state, int(index), format('%d %d', last, before))
  end
end

-- The last index whose bucket passes `test`, or -1. The answer is nearly always close to the front.
local function last_bucket_where(guard, log, test)
  local low, high = -1, 0
  while high <= log.closed and test(bucket(guard, log, high)) do
    low, high = high, high * 2 + 1
  end
  high = min(high, log.closed + 1)
  while high - low > 1 do
    local middle = floor((low + high) / 2)
    if test(bucket(guard, log, middle)) then low = middle else high = middle end
  end
  return low
end

function rate.check(guard)
  local ends, limit = changed_max(guard.key, string.sub(guard.variant, 2))
  guard.limit = ends and limit * 1000 or guard.max

  local cost = guard.held and 0 or guard.cost
  local log = read_log(guard)
  local due = holds[guard.key] or tonumber(call('GET', PREFIX .. 'hold:' .. guard.key)) or 0
  holds[guard.key] = due
  guard.log = log
  if cost > guard.limit then
    due = ends
  elseif log then
    local must_leave = log.total + cost - guard.limit
    if must_leave > log.base then
      local index = last_bucket_where(guard, log, function(_, before) return before < must_leave end)
      due = max(due, bucket(guard, log, index) + rate_span(guard))
    end
    if guard.extra == 1 and not guard.held then due = max(due, log.paced) end
  end
  if due > now then return min(due, ends or NEVER) end
end

function rate.take(guard)
  local span = rate_span(guard)
  local log = guard.log or {last = now, before = 0, opened = now, total = 0, base = 0, closed = 0, paced = 0}
  local is_new, expired = not guard.log, 0
  logs[guard.state] = log
  if guard.log and not log.taken_by and now - log.opened >= guard.span / BUCKETS then
    expired = last_bucket_where(guard, log, function(last) return last + span <= now end) + 1
    if expired > log.closed then
      log.base = log.total
    elseif expired > 0 then
      log.base = select(2, bucket(guard, log, expired))
    end
    call('LSET', guard.state, '-1', format('%d %d', log.last, log.before))
    is_new, log.opened, log.before, log.closed = true, now, log.total, log.closed + 1 - expired
  end
  if guard.extra == 1 then
    -- Keep the beat through the few milliseconds that waking takes, or they would add up.
    local beat = now - log.paced <= 10000 and min(log.paced, now) or now
    log.paced = beat + floor(span * min(1, guard.cost / max(guard.limit, 1)))
  end
  log.last, log.total = max(log.last, now), log.total + guard.cost

  if log.taken_by then
    log.is_unwritten = true
  elseif is_new then
    log.buckets = {}
    call('RPUSH', guard.state, log_tail(guard, log))
    if expired > 0 then call('LTRIM', guard.state, int(expired), '-1') end
    call('PEXPIRE', guard.state, ttl(span + guard.span / BUCKETS))
  else
    call('LSET', guard.state, '-1', log_tail(guard, log))
  end
  log.taken_by = guard
  return 'start'
end

function rate.finish()
  for state, log in pairs(logs) do
    if log.is_unwritten then call('LSET', state, '-1', log_tail(log.taken_by, log)) end
  end
end

-- Gives back a start that did not happen. One that is far back stays counted, to keep the script short.
function rate.settle(guard, settlement)
  local granted = settlement.granted_at
  local log = settlement.ending == 'unused' and now - granted < guard.span and read_log(guard)
  if not log then return end
  local first = last_bucket_where(guard, log, function(last) return last < granted end) + 1
  if first > log.closed or log.closed - first > 500 then return end
  local _, lowest = bucket(guard, log, first)
  for index = first + 1, log.closed do
    local last, before = bucket(guard, log, index)
    write_bucket(guard, log, index, last, max(lowest, before - guard.cost))
  end
  log.total = max(lowest, log.total - guard.cost)
  if log.last == granted then log.paced = min(log.paced, granted) end
  call('LSET', guard.state, '-1', log_tail(guard, log))
  notify(guard)
end

function rate.describe(guard, row)
  local log = read_log(guard)
  if guard.max == 0 then
    if not log then return end
    guard.max = tonumber(match(call('LINDEX', guard.state, '-1'), '(%d+)$') or 0)
    guard.cost = min(1000, guard.max)
  end
  local due, used = rate.check(guard), 0
  if log then
    local first = last_bucket_where(guard, log, function(last) return last + rate_span(guard) <= now end) + 1
    used = first <= log.closed and log.total - select(2, bucket(guard, log, first)) or 0
  end
  row.used, row.max, row.configured_max = used / 1000, guard.limit / 1000, guard.max / 1000
  if due then
    local is_held = (tonumber(call('GET', PREFIX .. 'hold:' .. guard.key)) or 0) > now
    row.state, row.room_in = is_held and 'held' or 'full', seconds_until(due)
  end
end

-- The seconds until the job can start, if the jobs ahead cost what it does and the limit stays as it is.
function rate.estimate(guard, ahead)
  local cost, span = guard.cost, rate_span(guard) / SECOND
  if cost == 0 or cost > guard.limit then return seconds_until(rate.check(guard) or now) end
  if guard.extra == 1 then return seconds_until(rate.check(guard) or now) + ahead * span * cost / guard.limit end
  local per_window = floor(guard.limit / cost)
  guard.cost = (ahead % per_window + 1) * cost
  return seconds_until(rate.check(guard) or now) + floor(ahead / per_window) * span
end
