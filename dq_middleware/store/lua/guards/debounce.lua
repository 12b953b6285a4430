-- Debouncing. A job's ticket is when it is due, on Redis's clock, so a delayed job's lies in the future.
--
-- d:KEY      sorted set of the tickets of jobs that have surely reached the broker
-- burst:KEY  hash of the last ticket `issued` with no delay, the highest that has `arrived` at a worker, and the
--            last that `ran`, with its start (`ran_at`). `newest` is for announce.lua.
--
-- In a guard, `span` is the quiet time, `max` the longest wait or 0, and `extra` the ticket.

local debounce = {}
-- Tickets of one instant differ by microseconds, which should not put off the start.
local INSTANT = 1000

local function whole_instants(time)
  return time - time % INSTANT
end

local function burst_key(guard)
  return PREFIX .. 'burst:' .. guard.key
end

local function burst_field(guard, field)
  return tonumber(call('HGET', burst_key(guard), field)) or 0
end

local function set_burst_field(guard, field, value)
  call('HSET', burst_key(guard), field, type(value) == 'number' and int(value) or value)
  call('PEXPIRE', burst_key(guard), ttl(guard.span + DAY))
end

-- Up to `count` tickets that are no later than `time`, the latest first.
local function tickets_until(guard, time, count)
  local found = call('ZREVRANGEBYSCORE', guard.state, int(time), '-inf', 'WITHSCORES', 'LIMIT', '0', count)
  local tickets = {}
  for index = 2, #found, 2 do tickets[index / 2] = tonumber(found[index]) end
  return tickets
end

local function record_ticket(guard, ticket)
  if ticket <= burst_field(guard, 'ran') then return end
  call('ZADD', guard.state, int(ticket), int(ticket))
  call('PEXPIRE', guard.state, ttl(max(0, tickets_until(guard, NEVER, '1')[1] - now) + guard.span + DAY))
  -- A ticket between two that are within the quiet time of each other says nothing more.
  local newest = ticket < now + INSTANT and tickets_until(guard, ticket, '3') or {}
  if newest[3] and ticket < whole_instants(newest[3]) + guard.span then call('ZREM', guard.state, int(newest[2])) end
end

-- When `max_wait` runs out for the job's burst.
local function burst_deadline(guard)
  if guard.max == 0 then return NEVER end
  local first, earlier = guard.extra, tickets_until(guard, guard.extra, '100')
  for _, ticket in ipairs(earlier) do
    if first - ticket < guard.span then first = ticket end
  end
  if first == earlier[100] then first = tonumber(call('ZRANGE', guard.state, '0', '0', 'WITHSCORES')[2]) end
  return whole_instants(max(first, burst_field(guard, 'ran_at'))) + guard.max
end

-- Whether another job fell due after this one and before `time`. One that is not due yet does not count.
local function has_successor(guard, time)
  return call('ZCOUNT', guard.state, '(' .. int(guard.extra), '(' .. int(min(time, now + INSTANT))) > 0
end

function debounce.check(guard)
  local ticket, ran = guard.extra, burst_field(guard, 'ran')
  if ticket < ran then return now, Action.SKIP end
  if ticket == ran then return nil end
  local arrived = burst_field(guard, 'arrived')
  if ticket > arrived then
    set_burst_field(guard, 'arrived', ticket)
    record_ticket(guard, ticket)
    notify(guard)
  end

  local deadline = burst_deadline(guard)
  if deadline <= now and ticket >= arrived and not has_successor(guard, deadline) then
    -- A worker that comes after the whole burst has only its last job to run.
    local latest = tickets_until(guard, now + INSTANT, '1')[1] or ticket
    if latest + guard.span > now then return nil end
  end
  if has_successor(guard, ticket + guard.span) then return now, Action.SKIP end
  local quiet = whole_instants(ticket) + guard.span
  if quiet > now then return deadline > now and min(quiet, deadline) or quiet end
end

function debounce.take(guard)
  set_burst_field(guard, 'ran', guard.extra)
  set_burst_field(guard, 'ran_at', now)
  call('ZREMRANGEBYSCORE', guard.state, '-inf', int(guard.extra))
  return 'nothing'
end

-- The job will never run, so no other may give way to it.
function debounce.settle(guard)
  call('ZREM', guard.state, int(guard.extra))
end

function debounce.describe(guard, row)
  if guard.extra == 0 then return end
  local quiet = min(guard.extra + guard.span, burst_deadline(guard))
  if quiet > now then row.state, row.room_in = 'pending', seconds_until(quiet) end
end
