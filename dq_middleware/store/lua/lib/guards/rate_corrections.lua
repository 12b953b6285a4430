-- Corrects what a rate limit has counted, once it is known what a start has really cost or when it has begun.
local pace = require('guards.pace')
local rate = require('kinds.rate')
local rate_log = require('guards.rate_log')
local units = require('call.units')

local rate_corrections = {}

local max, min, floor, int = math.max, math.min, math.floor, units.int

-- Takes back a cost that was counted at `granted`. Every later bucket changes, so a long run of them is also merged
-- into buckets ten times as wide, which keeps the next refund short. A merged start only counts a little longer.
local function remove_cost(ctx, guard, log, granted, cost)
  table.insert(ctx.freed, guard.resource)
  local first = rate_log.last_bucket_where(ctx, log, function(last) return last < granted end) + 1
  if first > log.closed then return end
  local _, lowest = rate_log.bucket(ctx, log, first)
  log.total = max(lowest, log.total - cost)
  if first == log.closed or log.is_damaged then return rate_log.write_tail(ctx, log) end
  local later = ctx:call('LRANGE', log.key, int(first + 1), '-2')
  local width, rewritten, period, kept_before = #later > 64 and 10 * guard.window / rate_log.BUCKETS or 1, {}, nil, nil
  for index, text in ipairs(later) do
    local last, before = text:match('^(%d+) (%d+)')
    -- This sets the damaged log aside.
    if not last then return rate_log.bucket(ctx, log, first + index) end
    local is_merged = period == floor(last / width)
    if not is_merged then period, kept_before = floor(last / width), int(max(lowest, before - cost)) end
    rewritten[#rewritten + (is_merged and 0 or 1)] = last .. ' ' .. kept_before
  end
  log.before, log.closed, log.buckets = max(lowest, log.before - cost), first + #rewritten + 1, {}
  rewritten[#rewritten + 1] = rate_log.encode_tail(log)
  ctx:call('LTRIM', log.key, '0', int(first))
  ctx:call('RPUSH', log.key, unpack(rewritten))
end

-- The start that was counted at `granted` has not happened.
function rate_corrections.give_back(ctx, guard, granted)
  local log = ctx.now - granted < guard.window and rate_log.get(ctx, guard)
  if not log then return end
  if log.last == granted then log.paced = min(log.paced, granted) end
  remove_cost(ctx, guard, log, granted, guard.cost)
end

-- It has cost more than was counted. The provider may count that only now, so it stays for a whole window.
function rate_corrections.add_debt(ctx, guard, cost)
  rate.check(ctx, guard)
  local log = rate_log.get_or_new(ctx, guard)
  if rate.is_paced(guard) then pace.add_debt(ctx, guard, log, cost) end
  rate_log.append(ctx, guard, log, cost)
end

-- It has cost less.
function rate_corrections.refund(ctx, guard, granted, cost)
  rate.check(ctx, guard)
  local log = ctx.now - granted < guard.window and rate_log.get(ctx, guard)
  if not log then return end
  if rate.is_paced(guard) then pace.refund(ctx, guard, log, cost) end
  remove_cost(ctx, guard, log, granted, cost)
end

local function count_until(times, count, time)
  while times[count + 1] and times[count + 1] <= time do count = count + 1 end
  return count
end

-- Returns the buckets with each start moved from its grant to when it began. A start that was granted before a bucket
-- and began in it, or after it, no longer counts as before it.
--
-- Jobs that were granted together begin one after the other. If they shared the next bucket, they would all leave the
-- window with the last of them, and each window would take longer. So a bucket is split where `width` allows it.
local function with_starts_moved(buckets, grants, starts, cost, width)
  local moved, granted, started, lowest = {buckets[1]}, 0, 0, buckets[1].before
  for index = 2, #buckets do
    local bucket, boundary = buckets[index], buckets[index - 1].last
    granted, started = count_until(grants, granted, boundary), count_until(starts, started, boundary)
    lowest = max(lowest, bucket.before - (granted - started) * cost)
    while started < granted and starts[started + 1] <= bucket.last - width do
      local start = starts[started + 1]
      started = count_until(starts, started, start)
      if start >= boundary + width then
        moved[#moved + 1], boundary = {last = start, before = lowest}, start
        lowest = max(lowest, bucket.before - max(0, granted - started) * cost)
      end
    end
    moved[#moved + 1] = {last = bucket.last, before = lowest}
  end
  return moved
end

-- Puts these buckets in the place of those from index `first` on.
local function write_from(ctx, log, first, buckets)
  local texts, tail = {}, buckets[#buckets]
  log.last, log.before, log.closed, log.buckets = tail.last, tail.before, first + #buckets - 1, {}
  for index, bucket in ipairs(buckets) do texts[index] = string.format('%d %d', bucket.last, bucket.before) end
  texts[#texts] = rate_log.encode_tail(log)
  ctx:call('LSET', log.key, int(first), table.remove(texts, 1))
  if not texts[1] then return end
  ctx:call('LTRIM', log.key, '0', int(first))
  require('call.bulk').call(ctx, 'RPUSH', log.key, texts)
end

-- `grants` and `starts` are sorted lists of times.
function rate_corrections.move_starts(ctx, guard, grants, starts)
  local log = rate_log.get(ctx, guard)
  if not log then return end
  local first = min(log.closed, rate_log.last_bucket_where(ctx, log, function(last) return last < grants[1] end) + 1)
  local buckets, width = {}, 2 * guard.window / rate_log.BUCKETS
  for index = first, log.closed do
    local last, before = rate_log.bucket(ctx, log, index)
    buckets[#buckets + 1] = {last = last, before = before}
  end
  if log.is_damaged then return end
  local latest = min(ctx.now, starts[#starts])
  if latest >= log.last + width then
    buckets[#buckets + 1] = {last = latest, before = log.total}
  else
    buckets[#buckets].last = max(log.last, latest)
  end
  write_from(ctx, log, first, with_starts_moved(buckets, grants, starts, guard.cost, width))
  ctx:call('PEXPIRE', log.key, ctx:ttl(rate_log.span_of(ctx, guard.window) + guard.window / rate_log.BUCKETS))
end

return rate_corrections
