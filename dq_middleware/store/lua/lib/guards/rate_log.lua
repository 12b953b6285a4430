-- The starts that a rate limit has counted. Costs are thousandths.
--
-- A log is a list of buckets, oldest first, each `LAST BEFORE`: the time of its last start, and the running total of
-- cost before it. A bucket leaves the window with its last start. The last bucket goes on with
-- `OPENED TOTAL BASE CLOSED PACED CREDIT MAX`.

-- A window has at most BUCKETS buckets.
local rate_log = {BUCKETS = 2000}

local format = string.format

-- A job starts a moment after Redis lets it, so starts stay in the window for a margin longer.
-- Workers report the starts that come later than half of it (correct_starts.lua).
function rate_log.span_of(ctx, window)
  return window + (ctx.is_clock_set and 0 or math.max(5000, math.floor(window / rate_log.BUCKETS)))
end

function rate_log.encode_tail(log)
  return format('%d %d %d %d %d %d %d %d %d',
    log.last, log.before, log.opened, log.total, log.base, log.closed, log.paced, log.credit, log.max)
end

-- Returns nothing if nothing is counted.
function rate_log.get(ctx, guard)
  local key = guard.resource
  ctx.rate_logs = ctx.rate_logs or {}
  if ctx.rate_logs[key] ~= nil then return ctx.rate_logs[key] end
  local tail = ctx:call('LINDEX', key, '-1')
  local last, before, opened, total, base, closed, paced, credit, most =
    string.match(tail or '', '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$')
  if tail and not last then require('call.damage').set_key_aside(ctx, key) end
  ctx.rate_logs[key] = last ~= nil and {
    key = key, last = tonumber(last), before = tonumber(before), opened = tonumber(opened), total = tonumber(total),
    base = tonumber(base), closed = tonumber(closed), paced = tonumber(paced), credit = tonumber(credit),
    max = tonumber(most), buckets = {},
  }
  return ctx.rate_logs[key]
end

-- Returns the bucket's LAST and BEFORE. If it cannot be read, the log `is_damaged` and must not be written.
function rate_log.bucket(ctx, log, index)
  if index == log.closed then return log.last, log.before end
  if log.buckets[index] then return unpack(log.buckets[index]) end
  local last, before = string.match(ctx:call('LINDEX', log.key, format('%d', index)) or '', '^(%d+) (%d+)')
  if not last then
    if not log.is_damaged then require('call.damage').set_key_aside(ctx, log.key) end
    log.is_damaged, ctx.rate_logs[log.key] = true, false
    return log.last, log.base
  end
  log.buckets[index] = {tonumber(last), tonumber(before)}
  return unpack(log.buckets[index])
end

-- The last index whose bucket passes `test`, or -1. The answer is nearly always close to the front.
function rate_log.last_bucket_where(ctx, log, test)
  local low, high = -1, 0
  while high <= log.closed and test(rate_log.bucket(ctx, log, high)) do
    low, high = high, high * 2 + 1
  end
  high = math.min(high, log.closed + 1)
  while high - low > 1 do
    local middle = math.floor((low + high) / 2)
    if test(rate_log.bucket(ctx, log, middle)) then low = middle else high = middle end
  end
  return low
end

function rate_log.cost_within(ctx, log, window)
  if not log then return 0 end
  local span = rate_log.span_of(ctx, window)
  local first = rate_log.last_bucket_where(ctx, log, function(last) return last + span <= ctx.now end) + 1
  return first <= log.closed and log.total - select(2, rate_log.bucket(ctx, log, first)) or 0
end

function rate_log.get_or_new(ctx, guard)
  return rate_log.get(ctx, guard) or {
    key = guard.resource, last = ctx.now, before = 0, opened = ctx.now, total = 0, base = 0, closed = 0, paced = 0,
    credit = 0, max = 0, buckets = {}, is_new = true,
  }
end

function rate_log.write_tail(ctx, log)
  if not log.is_damaged then ctx:call('LSET', log.key, '-1', rate_log.encode_tail(log)) end
end

-- Counts a cost now. For all but the first of a call, `write_postponed` does the writing.
function rate_log.append(ctx, guard, log, cost)
  local now, span, opens_bucket, expired = ctx.now, rate_log.span_of(ctx, guard.window), log.is_new, 0
  if not (log.is_new or log.is_written) and now - log.opened >= guard.window / rate_log.BUCKETS then
    expired = rate_log.last_bucket_where(ctx, log, function(last) return last + span <= now end) + 1
    if expired > log.closed then
      log.base = log.total
    elseif expired > 0 then
      log.base = select(2, rate_log.bucket(ctx, log, expired))
    end
    if log.is_damaged then return end
    ctx:call('LSET', log.key, '-1', format('%d %d', log.last, log.before))
    opens_bucket, log.opened, log.before, log.closed = true, now, log.total, log.closed + 1 - expired
  end
  log.last, log.total, log.max = math.max(log.last, now), log.total + cost, guard.max
  if log.is_written then
    log.is_postponed, ctx.has_postponed_starts = true, true
  elseif opens_bucket then
    log.buckets = {}
    ctx:call('RPUSH', log.key, rate_log.encode_tail(log))
    if expired > 0 then ctx:call('LTRIM', log.key, format('%d', expired), '-1') end
    ctx:call('PEXPIRE', log.key, ctx:ttl(span + guard.window / rate_log.BUCKETS))
  else
    rate_log.write_tail(ctx, log)
  end
  log.is_written, log.is_new, ctx.rate_logs[log.key] = true, false, log
end

function rate_log.write_postponed(ctx)
  for _, log in pairs(ctx.rate_logs) do
    if log and log.is_postponed then rate_log.write_tail(ctx, log) end
  end
end

return rate_log
