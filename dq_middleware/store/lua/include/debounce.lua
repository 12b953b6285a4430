-- Debouncing. A job's ticket is when it was sent, on Redis's clock. `d:KEY` is a sorted set of the tickets of
-- jobs that have surely reached the broker. `burst:KEY` is a hash of the last ticket `issued`, the highest that
-- has `arrived` at a worker, and the last that `ran`, with its start (`ran_at`).
-- In a guard, `span` is the quiet time, `max` the longest wait or 0, and `extra` the ticket.

local debounce = {}

local function burst_key(guard)
  return V .. 'burst:' .. guard.key
end

local function burst_field(guard, field)
  return tonumber(call('HGET', burst_key(guard), field)) or 0
end

local function set_burst_field(guard, field, value)
  call('HSET', burst_key(guard), field, int(value))
  call('PEXPIRE', burst_key(guard), ttl(guard.span + DAY))
end

local function record_ticket(guard, ticket)
  if ticket <= burst_field(guard, 'ran') then return end
  call('ZADD', guard.state, int(ticket), int(ticket))
  call('PEXPIRE', guard.state, ttl(guard.span + DAY))
  -- A ticket between two that are within the quiet time of each other says nothing more.
  local newest = call('ZRANGE', guard.state, '-3', '-1')
  if newest[3] and newest[3] - newest[1] < guard.span then call('ZREM', guard.state, newest[2]) end
end

-- Tickets of one instant differ by microseconds, which should not put off the start.
local function whole_milliseconds(time)
  return time - time % 1000
end

function debounce.check(guard)
  local ticket, ran = guard.extra, burst_field(guard, 'ran')
  if ticket < ran then return now, 's' end
  if ticket == ran then return nil end
  local arrived = burst_field(guard, 'arrived')
  if ticket > arrived then
    set_burst_field(guard, 'arrived', ticket)
    record_ticket(guard, ticket)
    poke(guard)
  end

  local deadline = NEVER
  if guard.max > 0 then
    local first = tonumber(call('ZRANGE', guard.state, '0', '0')[1]) or ticket
    deadline = whole_milliseconds(max(first, burst_field(guard, 'ran_at'))) + guard.max
  end
  if deadline <= now and ticket >= arrived then return nil end
  local quiet = whole_milliseconds(ticket) + guard.span
  if call('ZCOUNT', guard.state, '(' .. int(ticket), '(' .. int(quiet)) > 0 then return now, 's' end
  if quiet > now then return deadline > now and min(quiet, deadline) or quiet end
end

function debounce.take(guard)
  set_burst_field(guard, 'ran', guard.extra)
  set_burst_field(guard, 'ran_at', now)
  call('ZREMRANGEBYSCORE', guard.state, '-inf', int(guard.extra))
  return 'n'
end
