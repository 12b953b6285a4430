-- How much of a limit is in use, for operators. Nothing here writes.

local function seconds_until(time)
  return max(0, time - now) / SECOND
end

-- How many jobs wait in a guard's lines; with `place`, only those that were sent before it.
local function count_in_lines(guard, place)
  local count, ending = 0, place and format('%016d', place) or '~'
  for _, head in ipairs(heads(guard.key, guard.variant .. '|')) do
    local prefix = guard.variant .. '|' .. head.route
    count = count + call('ZLEXCOUNT', V .. 'line:' .. guard.key, '[' .. prefix, '(' .. prefix .. ending)
  end
  return count
end

-- Each kind fills in what it knows of a row: `used`, `max`, `configured_max`, `state` and `room_in`.
-- A guard's `max` is 0 if only its resource is known.
local fillers = {}

function fillers.r(guard, row)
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
    local is_held = (tonumber(call('GET', V .. 'hold:' .. guard.key)) or 0) > now
    row.state, row.room_in = is_held and 'held' or 'full', seconds_until(due)
  end
end

function fillers.l(guard, row)
  row.used, row.max, row.configured_max = call('ZCOUNT', guard.state, '(' .. int(now), '+inf'), guard.max, guard.max
  if guard.kind == 'c' then
    row.max = select(2, changed_max(guard.key, 'slots')) or guard.max
  end
  if guard.max > 0 and row.used >= row.max then row.state = 'full' end
end
fillers.c = fillers.l

function fillers.t(guard, row)
  if guard.max == 0 then
    guard.max = tonumber(match(call('GET', guard.state) or '', '(%d+)$') or 0)
    -- Only a circuit breaker's record is kept past its decay.
    guard.action = call('PTTL', guard.state) > tonumber(ttl(0)) and 'w' or 'f'
  end
  local failures, ends = read_failures(guard)
  row.used, row.max, row.configured_max = failures, guard.max, guard.max
  if failures > 0 and failures >= guard.max then
    row.state, row.room_in = ends > now and 'tripped' or 'probing', ends > now and seconds_until(ends) or nil
  end
end

function fillers.d(guard, row)
  if guard.extra == 0 then return end
  local quiet = min(guard.extra + guard.span, burst_deadline(guard))
  if quiet > now then row.state, row.room_in = 'pending', seconds_until(quiet) end
end

function fillers.u(guard, row)
  row.owner = key_owner(guard)
  if row.owner then row.state, row.used, row.max, row.configured_max = 'pending', 1, 1, 1 end
end

-- `hold:KEY`, which RetryAfter sets.
function fillers.h(guard, row)
  local ends = tonumber(call('GET', guard.state)) or 0
  if ends > now then row.state, row.room_in = 'held', seconds_until(ends) end
end

local function usage_of(guard)
  local row = {resource = guard.resource, state = 'open', waiting = count_in_lines(guard)}
  fillers[guard.kind](guard, row)
  local pause_ends = control('pause:' .. guard.key)
  if pause_ends then
    row.state, row.room_in = 'paused', pause_ends < NEVER and max(row.room_in or 0, seconds_until(pause_ends)) or nil
  end
  return row
end
