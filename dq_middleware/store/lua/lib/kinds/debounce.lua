-- Debouncing. Only the last job of a burst runs, and a newer job takes the place of one that waits.
local Action, Mark = require('constants.Action'), require('constants.Mark')
local bursts = require('guards.bursts')
local marks = require('room.marks')
local units = require('call.units')

local debounce = {}

local max, min = math.max, math.min

-- Latest on the same key goes by when jobs were sent, and not by when they are due. If each skipped the other's choice,
-- no job would run.
local function leaves_choice_to_latest(guard, job)
  for _, other in ipairs(job.guards or {}) do
    if other.kind == require('constants.Kind').LATEST and other.key == guard.key then return true end
  end
end

local function check_burst(ctx, guard)
  local now, ticket, ran = ctx.now, guard.ticket, bursts.time(ctx, guard, 'ran')
  if ticket < ran then return now, Action.SKIP end
  if ticket == ran then return nil end
  local arrived, deadline = bursts.time(ctx, guard, 'arrived'), bursts.deadline(ctx, guard)
  if deadline <= now and ticket >= arrived and not bursts.has_successor(ctx, guard, deadline) then
    -- A worker that comes after the whole burst has only its last job to run.
    local latest = bursts.tickets_until(ctx, guard, now + bursts.INSTANT, 1)[1] or ticket
    if latest + guard.quiet_time > now then return nil end
  end
  -- A job of a later burst may be far back on the broker, so it counts only once it has arrived.
  if bursts.has_successor(ctx, guard, max(ticket + guard.quiet_time, arrived + 1)) then return now, Action.SKIP end
  local quiet = bursts.whole_instants(ticket) + guard.quiet_time
  if quiet > now then return deadline > now and min(quiet, deadline) or quiet end
end

function debounce.check(ctx, guard, job)
  local due, action = check_burst(ctx, guard)
  if action ~= Action.SKIP or not leaves_choice_to_latest(guard, job) then return due, action end
end

-- The burst's newest job that has not started.
local function waiting_job(ctx, guard)
  local ticket, id, place = bursts.text(ctx, guard, 'waiting'):match('^(%d+) (%S+) (%d+)$')
  return ticket and {ticket = tonumber(ticket), id = id, place = tonumber(place)}
end

local function stop_waiting(ctx, guard)
  local waiting = waiting_job(ctx, guard)
  if waiting and waiting.ticket == guard.ticket then ctx:call('HDEL', 'burst:' .. guard.key, 'waiting') end
end

function debounce.take(ctx, guard)
  stop_waiting(ctx, guard)
  bursts.set(ctx, guard, 'ran', guard.ticket)
  bursts.set(ctx, guard, 'ran_at', ctx.now)
  ctx:call('ZREMRANGEBYSCORE', guard.resource, '-inf', units.int(guard.ticket))
  return 'nothing'
end

-- The job will never run, so no other may give way to it.
function debounce.settle(ctx, guard)
  stop_waiting(ctx, guard)
  ctx:call('ZREMRANGEBYSCORE', guard.resource, units.int(guard.ticket), units.int(guard.ticket))
end

function debounce.describe(ctx, guard, row)
  if guard.ticket == 0 then return end
  local quiet = min(guard.ticket + guard.quiet_time, bursts.deadline(ctx, guard))
  if quiet > ctx.now then row.state, row.room_in = 'pending', ctx:seconds_until(quiet) end
end

function debounce.reserve_send(ctx, guard, send)
  if send.sent then return 'ticket', bursts.issue_late_ticket(ctx, guard, send) end
  return 'ticket', bursts.issue_ticket(ctx, guard, send.delay)
end

-- A job that will be too old to run stands for no other.
function debounce.confirm_send(ctx, guard, send)
  if send.lifetime > send.delay + guard.quiet_time then bursts.record_ticket(ctx, guard, send.id) end
end

function debounce.record_due(ctx, guard, job)
  -- The jobs before it have given way to it, so no lock may turn it away.
  marks.add(job, Mark.PILED_UP)
  local ticket, waiting, ran = guard.ticket, waiting_job(ctx, guard), bursts.time(ctx, guard, 'ran')
  if ticket < max(1, waiting and waiting.ticket or 0, ran) then return nil end
  if (job.expires_at or units.NEVER) < ticket + guard.quiet_time then return nil end
  if ticket > bursts.time(ctx, guard, 'arrived') then
    bursts.set(ctx, guard, 'arrived', ticket)
    bursts.record_ticket(ctx, guard, job.id)
    table.insert(ctx.freed, guard.resource)
  end
  local replaced = waiting and waiting.ticket < ticket and waiting
  if replaced or (waiting and job.is_new) then job.place = min(job.place, waiting.place) end
  bursts.set(ctx, guard, 'waiting', string.format('%d %s %d', ticket, job.id, job.place))
  return not leaves_choice_to_latest(guard, job) and replaced
end

function debounce.record_end(ctx, guard, _, outcome)
  if outcome.is_dead_letter or outcome.frees_keys then debounce.settle(ctx, guard) end
end

return debounce
