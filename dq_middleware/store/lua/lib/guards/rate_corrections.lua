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

-- A start that was granted before a bucket and began in it, or after it, no longer counts as before it.
-- `grants` and `starts` are sorted lists of times.
function rate_corrections.move_starts(ctx, guard, grants, starts)
  local log = rate_log.get(ctx, guard)
  if not log then return end
  local first = min(log.closed, rate_log.last_bucket_where(ctx, log, function(last) return last < grants[1] end) + 1)
  local granted, started, earlier_last, lowest = 0, 0, rate_log.bucket(ctx, log, first)
  for index = first + 1, log.closed do
    granted, started = count_until(grants, granted, earlier_last), count_until(starts, started, earlier_last)
    if started == #starts then break end
    local last, before = rate_log.bucket(ctx, log, index)
    if log.is_damaged then return end
    earlier_last, lowest = last, max(lowest, before - (granted - started) * guard.cost)
    if index == log.closed then
      log.before = lowest < before and lowest or before
    elseif lowest < before then
      rate_log.write_bucket(ctx, log, index, last, lowest)
    end
  end
  log.last = max(log.last, min(ctx.now, starts[#starts]))
  rate_log.write_tail(ctx, log)
  ctx:call('PEXPIRE', log.key, ctx:ttl(rate_log.span_of(ctx, guard.window) + guard.window / rate_log.BUCKETS))
end

return rate_corrections
