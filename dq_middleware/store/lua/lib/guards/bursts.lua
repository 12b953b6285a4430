-- The tickets of one Debounce key. A job's ticket is when it is due, so a delayed job's lies in the future.
--
-- The guard's state is a sorted set of `TICKET JOB_ID`, by ticket, for the jobs that have surely reached the broker.
-- The burst has the last ticket `issued` with no delay, the highest that has `arrived` at a worker, the last that
-- `ran` with its start (`ran_at`), the `newest` that a worker has issued, and the job that is `waiting`.
local ids = require('call.ids')
local units = require('call.units')

-- Tickets of one INSTANT differ by microseconds, which should not put off the start.
local bursts = {INSTANT = 1000}

local max, int, INSTANT = math.max, units.int, bursts.INSTANT

function bursts.whole_instants(time)
  return time - time % INSTANT
end

function bursts.text(ctx, guard, field)
  return ctx:call('HGET', 'burst:' .. guard.key, field) or ''
end

function bursts.time(ctx, guard, field)
  return tonumber(bursts.text(ctx, guard, field)) or 0
end

function bursts.set(ctx, guard, field, value)
  ctx:call('HSET', 'burst:' .. guard.key, field, type(value) == 'number' and int(value) or value)
  ctx:call('PEXPIRE', 'burst:' .. guard.key, ctx:ttl(guard.quiet_time + units.DAY))
end

-- Up to `count` tickets that are no later than `time`, the latest first. Their members follow.
function bursts.tickets_until(ctx, guard, time, count)
  local found = ctx:call('ZREVRANGEBYSCORE', guard.resource, int(time), '-inf', 'WITHSCORES', 'LIMIT', '0', int(count))
  local tickets, members = {}, {}
  for index = 2, #found, 2 do tickets[index / 2], members[index / 2] = tonumber(found[index]), found[index - 1] end
  return tickets, members
end

function bursts.record_ticket(ctx, guard, job_id)
  local ticket, key = guard.ticket, guard.resource
  if ticket <= bursts.time(ctx, guard, 'ran') then return end
  ctx:call('ZADD', key, int(ticket), int(ticket) .. ' ' .. ids.message_of(job_id))
  local latest = bursts.tickets_until(ctx, guard, units.NEVER, 1)[1]
  ctx:call('PEXPIRE', key, ctx:ttl(max(0, latest - ctx.now) + guard.quiet_time + units.DAY))
  if ticket >= ctx.now + INSTANT then return end
  -- A ticket between two that are within the quiet time of each other says nothing more.
  local newest, members = bursts.tickets_until(ctx, guard, ticket, 3)
  if newest[3] and ticket < bursts.whole_instants(newest[3]) + guard.quiet_time then
    ctx:call('ZREM', key, members[2])
  end
end

function bursts.issue_ticket(ctx, guard, delay)
  if delay > 0 then
    -- The tickets of one call are not on record until their jobs have been sent.
    ctx.delayed_tickets = ctx.delayed_tickets or {}
    local last = ctx.delayed_tickets[guard.key] or bursts.tickets_until(ctx, guard, ctx.now + delay + INSTANT, 1)[1]
    ctx.delayed_tickets[guard.key] = max(ctx.now + delay, (last or 0) + 1)
    return ctx.delayed_tickets[guard.key]
  end
  local ticket = max(ctx.now, bursts.time(ctx, guard, 'issued') + 1)
  bursts.set(ctx, guard, 'issued', ticket)
  return ticket
end

-- For a worker that stands in for the sender. Messages reach workers out of order, so one that was sent before the
-- newest pending job must not replace it. If the order of two cannot be known, they share a ticket and both run.
function bursts.issue_late_ticket(ctx, guard, send)
  local sent = int(send.sent)
  local newest, newest_sent, newest_worker, newest_received =
    bursts.text(ctx, guard, 'newest'):match('^(%d+) (%d+) (%S+) (%d+)$')
  -- A delayed job's ticket is issued ahead of time.
  local ran = bursts.time(ctx, guard, 'ran')
  local issued = max(bursts.time(ctx, guard, 'issued'), bursts.tickets_until(ctx, guard, ctx.now, 1)[1] or 0, ran)
  -- A sender has had the newest ticket, and its job was sent just before that time.
  if tonumber(newest) ~= issued then newest_sent, newest_worker = issued - INSTANT, '-' end
  -- A replayed job may come to this only after the job that was pending at its replay has started.
  if issued > ran or bursts.time(ctx, guard, 'ran_at') > (send.replayed or units.NEVER) then
    local is_tie = sent == newest_sent and send.worker == newest_worker
    local lead = is_tie and send.received - newest_received or sent - newest_sent
    if lead < 0 then return issued - 1 end
    if lead == 0 then
      bursts.set(ctx, guard, 'newest', int(issued) .. ' ' .. sent .. ' - 0')
      return issued
    end
  end
  local ticket = bursts.issue_ticket(ctx, guard, send.delay)
  bursts.set(ctx, guard, 'newest', string.format('%d %s %s %d', ticket, sent, send.worker, send.received))
  return ticket
end

-- When the burst has gone on for as long as it may.
function bursts.deadline(ctx, guard)
  if guard.longest_burst == 0 then return units.NEVER end
  local first, earlier = guard.ticket, bursts.tickets_until(ctx, guard, guard.ticket, 100)
  for _, ticket in ipairs(earlier) do
    if first - ticket < guard.quiet_time then first = ticket end
  end
  if first == earlier[100] then first = tonumber(ctx:call('ZRANGE', guard.resource, '0', '0', 'WITHSCORES')[2]) end
  return bursts.whole_instants(max(first, bursts.time(ctx, guard, 'ran_at'))) + guard.longest_burst
end

-- Whether another job fell due after this one and before `time`. One that is not due yet, or cancelled, does not count.
function bursts.has_successor(ctx, guard, time)
  local from, to = '(' .. int(guard.ticket), '(' .. int(math.min(time, ctx.now + INSTANT))
  for offset = 0, math.huge do
    local member = ctx:call('ZRANGEBYSCORE', guard.resource, from, to, 'LIMIT', int(offset), '1')[1]
    if not member then return false end
    if not require('logs.history').is_cancel_requested(ctx, member:match('%S+$')) then return true end
  end
end

return bursts
