-- Debouncing. A job's ticket is when it is due, on Redis's clock, so a delayed job's lies in the future.
--
-- d:KEY      sorted set of `TICKET JOB_ID`, by ticket, for the jobs that have surely reached the broker
-- burst:KEY  hash of the last ticket `issued` with no delay, the highest that has `arrived` at a worker, and the
--            last that `ran`, with its start (`ran_at`). `newest` is for announce.lua, and `waiting` for replacing.lua.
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

-- Up to `count` tickets that are no later than `time`, the latest first. Their members follow.
local function tickets_until(guard, time, count)
  local found = call('ZREVRANGEBYSCORE', guard.state, int(time), '-inf', 'WITHSCORES', 'LIMIT', '0', count)
  local tickets, members = {}, {}
  for index = 2, #found, 2 do tickets[index / 2], members[index / 2] = tonumber(found[index]), found[index - 1] end
  return tickets, members
end

local function record_ticket(guard, job_id)
  local ticket = guard.extra
  if ticket <= burst_field(guard, 'ran') then return end
  call('ZADD', guard.state, int(ticket), int(ticket) .. ' ' .. match(job_id, '^[^+]*'))
  call('PEXPIRE', guard.state, ttl(max(0, tickets_until(guard, NEVER, '1')[1] - now) + guard.span + DAY))
  if ticket >= now + INSTANT then return end
  -- A ticket between two that are within the quiet time of each other says nothing more.
  local newest, members = tickets_until(guard, ticket, '3')
  if newest[3] and ticket < whole_instants(newest[3]) + guard.span then call('ZREM', guard.state, members[2]) end
end

-- Returns the highest ticket that had arrived before.
local function note_arrival(guard, job)
  local arrived = burst_field(guard, 'arrived')
  if guard.extra > arrived then
    set_burst_field(guard, 'arrived', guard.extra)
    record_ticket(guard, job.id)
    notify(guard)
  end
  return arrived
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

-- Whether another job fell due after this one and before `time`. One that is not due yet does not count,
-- and one that is cancelled loses its ticket.
local function has_successor(guard, time)
  local from, to = '(' .. int(guard.extra), '(' .. int(min(time, now + INSTANT))
  local member = call('ZRANGEBYSCORE', guard.state, from, to, 'LIMIT', '0', '1')[1]
  if not member or not is_cancel_requested(match(member, '%S+$')) then return member ~= nil end
  call('ZREM', guard.state, member)
  return has_successor(guard, time)
end

function debounce.check(guard, job)
  local ticket, ran = guard.extra, burst_field(guard, 'ran')
  if ticket < ran then return now, Action.SKIP end
  if ticket == ran then return nil end
  local arrived = note_arrival(guard, job)

  local deadline = burst_deadline(guard)
  if deadline <= now and ticket >= arrived and not has_successor(guard, deadline) then
    -- A worker that comes after the whole burst has only its last job to run.
    local latest = tickets_until(guard, now + INSTANT, '1')[1] or ticket
    if latest + guard.span > now then return nil end
  end
  -- A job of a later burst may be far back on the broker, so it counts only once it has arrived.
  if has_successor(guard, max(ticket + guard.span, arrived + 1)) then return now, Action.SKIP end
  local quiet = whole_instants(ticket) + guard.span
  if quiet > now then return deadline > now and min(quiet, deadline) or quiet end
end

local function stop_waiting(guard)
  local ticket = tonumber(match(call('HGET', burst_key(guard), 'waiting') or '', '^%d+'))
  if ticket == guard.extra then call('HDEL', burst_key(guard), 'waiting') end
end

function debounce.take(guard)
  stop_waiting(guard)
  set_burst_field(guard, 'ran', guard.extra)
  set_burst_field(guard, 'ran_at', now)
  call('ZREMRANGEBYSCORE', guard.state, '-inf', int(guard.extra))
  return 'nothing'
end

-- The job will never run, so no other may give way to it.
function debounce.settle(guard)
  stop_waiting(guard)
  call('ZREMRANGEBYSCORE', guard.state, int(guard.extra), int(guard.extra))
end

function debounce.describe(guard, row)
  if guard.extra == 0 then return end
  local quiet = min(guard.extra + guard.span, burst_deadline(guard))
  if quiet > now then row.state, row.room_in = 'pending', seconds_until(quiet) end
end
