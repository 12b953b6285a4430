-- The order of the jobs of one Latest key. A job's ticket is when it was sent, and it keeps that for good.
--
-- The hash `versions:KEY` has the last ticket `issued`, and `TICKET JOB_ID` for the `newest` job that was surely sent
-- and for the last that has `started`. The job that is `waiting` has its place after that.
local ids = require('call.ids')
local units = require('call.units')

local versions = {}

local int = units.int
local DEAD_LETTER_SPAN = 90 * units.DAY

local function key_of(guard)
  return 'versions:' .. guard.key
end

-- The order is kept for as long as an older job that is due in `span` may still turn up.
function versions.keep(ctx, guard, span)
  local ttl = ctx:ttl(span + require('constants.Pending').LOST_AFTER)
  if ctx:call('PTTL', key_of(guard)) < tonumber(ttl) then ctx:call('PEXPIRE', key_of(guard), ttl) end
end

function versions.keep_for_dead_letter(ctx, guard)
  versions.keep(ctx, guard, DEAD_LETTER_SPAN - require('constants.Pending').LOST_AFTER)
end

local function write(ctx, guard, field, text)
  ctx:call('HSET', key_of(guard), field, text)
  versions.keep(ctx, guard, 0)
end

function versions.get(ctx, guard, field)
  local ticket, id, place = string.match(ctx:call('HGET', key_of(guard), field) or '', '^(%d+) (%S+) ?(%d*)$')
  return ticket and {ticket = tonumber(ticket), id = id, place = tonumber(place) or units.NEVER}
end

function versions.set(ctx, guard, field, job_id)
  write(ctx, guard, field, int(guard.ticket) .. ' ' .. ids.message_of(job_id))
end

function versions.set_waiting(ctx, guard, job_id, place)
  write(ctx, guard, 'waiting', string.format('%d %s %d', guard.ticket, job_id, place))
end

-- Only if the field is about the guard's own job.
function versions.forget(ctx, guard, field)
  local stored = versions.get(ctx, guard, field)
  if stored and stored.ticket == guard.ticket then ctx:call('HDEL', key_of(guard), field) end
end

-- The id of any newer job that the guard's job gives way to. A cancelled one counts only if it has started.
function versions.successor(ctx, guard)
  if guard.ticket == 0 then return nil end
  local newest = versions.get(ctx, guard, 'newest')
  if newest and newest.ticket > guard.ticket and not require('logs.history').is_cancel_requested(ctx, newest.id) then
    return newest.id
  end
  local started = versions.get(ctx, guard, 'started')
  return started and started.ticket > guard.ticket and started.id or nil
end

local function last_issued(ctx, guard)
  return tonumber(ctx:call('HGET', key_of(guard), 'issued')) or 0
end

function versions.issue_ticket(ctx, guard)
  local ticket = math.max(ctx.now, last_issued(ctx, guard) + 1)
  write(ctx, guard, 'issued', int(ticket))
  return ticket
end

-- A sender without JobMiddleware gives the time in milliseconds. Among the messages of one millisecond, the order in
-- which a worker has received them decides. If that cannot be known, they share a ticket and both run.
local function place_in_millisecond(ctx, guard, sent, send)
  local last, worker, received = string.match(ctx:call('HGET', key_of(guard), 'tie') or '', '^(%d+) (%S+) (%d+)$')
  if send.received and (tonumber(last) or 0) < sent then
    write(ctx, guard, 'tie', string.format('%d %s %d', sent, send.worker, send.received))
  elseif send.received and tonumber(last) == sent and worker == send.worker then
    return 500 + math.max(-499, math.min(499, send.received - received))
  end
  return 500
end

-- For a worker that stands in for the sender. A sender's clock may run ahead, and later jobs must still be newer.
function versions.late_ticket(ctx, guard, sent, send)
  local ticket = math.min(sent, ctx.now) + (sent % 1000 == 0 and place_in_millisecond(ctx, guard, sent, send) or 0)
  if ticket > last_issued(ctx, guard) then write(ctx, guard, 'issued', int(ticket)) end
  return ticket
end

return versions
