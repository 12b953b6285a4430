-- The starts that a rate limit has counted. Costs are thousandths.
--
-- rWINDOW:KEY  list of buckets, oldest first, each `LAST BEFORE`: the time of its last start, and the running total of
--              cost before it. A bucket leaves the window with its last start. The last bucket goes on with
--              `OPENED TOTAL BASE CLOSED PACED CREDIT MAX`, where a CREDIT of 0 is left out.

-- A window has at most this many buckets, and a tenth as many where a refund has had to rewrite a long run of them.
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
  local last, before, opened, total, base, closed, paced, rest =
    match(tail, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)(.*)')
  if not last then
    holds[guard.key] = nil
    return set_key_aside(guard.state)
  end
  logs[guard.state] = {
    last = tonumber(last), before = tonumber(before), opened = tonumber(opened), total = tonumber(total),
    base = tonumber(base), closed = tonumber(closed), paced = tonumber(paced), buckets = {},
    credit = tonumber(match(rest, '^ (%d+) ')) or 0,
  }
  return logs[guard.state]
end

local function log_tail(guard, log)
  return format('%d %d %d %d %d %d %d %s%d', log.last, log.before, log.opened, log.total, log.base, log.closed,
    log.paced, log.credit > 0 and int(log.credit) .. ' ' or '', guard.max)
end

local function bucket(guard, log, index)
  if index == log.closed then return log.last, log.before end
  if log.buckets[index] then return unpack(log.buckets[index]) end
  local last, before = match(call('LINDEX', guard.state, int(index)) or '', '^(%d+) (%d+)')
  if not last then
    if IS_READ_ONLY then return log.last, log.base end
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

local function cost_in_window(guard, log)
  local first = last_bucket_where(guard, log, function(last) return last + rate_span(guard) <= now end) + 1
  return first <= log.closed and log.total - select(2, bucket(guard, log, first)) or 0
end

local function new_log()
  return {last = now, before = 0, opened = now, total = 0, base = 0, closed = 0, paced = 0, credit = 0}
end

-- Counts a cost now. For all but the first of a call, `rate.finish` does the writing.
local function append_cost(guard, log, cost)
  local span, is_new, expired = rate_span(guard), not logs[guard.state], 0
  logs[guard.state] = log
  if not (is_new or log.taken_by) and now - log.opened >= guard.span / BUCKETS then
    expired = last_bucket_where(guard, log, function(last) return last + span <= now end) + 1
    if expired > log.closed then
      log.base = log.total
    elseif expired > 0 then
      log.base = select(2, bucket(guard, log, expired))
    end
    call('LSET', guard.state, '-1', format('%d %d', log.last, log.before))
    is_new, log.opened, log.before, log.closed = true, now, log.total, log.closed + 1 - expired
  end
  log.last, log.total = max(log.last, now), log.total + cost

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
end

-- Takes back a cost that was counted at `granted`. Every later bucket changes, so a long run of them is also merged
-- into wider ones, which keeps the next refund short. A merged start only stays in the window a little longer.
local function remove_cost(guard, log, granted, cost)
  local first = last_bucket_where(guard, log, function(last) return last < granted end) + 1
  if first > log.closed then return end
  local _, lowest = bucket(guard, log, first)
  log.total = max(lowest, log.total - cost)
  if first == log.closed then return call('LSET', guard.state, '-1', log_tail(guard, log)) end

  local later = call('LRANGE', guard.state, int(first + 1), '-2')
  local width, rewritten, period, kept_before = #later > 64 and 10 * guard.span / BUCKETS or 1, {}, nil, nil
  for index, text in ipairs(later) do
    local last, before = match(text, '^(%d+) (%d+)')
    -- This sets the damaged log aside.
    if not last then bucket(guard, log, first + index) end
    local is_merged = period == floor(last / width)
    if not is_merged then period, kept_before = floor(last / width), int(max(lowest, before - cost)) end
    rewritten[#rewritten + (is_merged and 0 or 1)] = last .. ' ' .. kept_before
  end
  log.before, log.closed, log.buckets = max(lowest, log.before - cost), first + #rewritten + 1, {}
  rewritten[#rewritten + 1] = log_tail(guard, log)
  call('LTRIM', guard.state, '0', int(first))
  call('RPUSH', guard.state, unpack(rewritten))
end
