-- Decides a process's requests for permits among other callers and waiting jobs. worker/acquire.lua has the arguments.
local decisions = require('waking.decisions')
local grants = require('guards.grants')
local lines = require('room.lines')
local queue = require('callers.queue')
local rules = require('guards.rules')
local shares = require('callers.shares')
local units = require('call.units')

local permits = {}

local max, min, NEVER, SECOND = math.max, math.min, units.NEVER, units.SECOND
-- Callers that came within this time count as having come together, so that a busy key is not passed from one process
-- to the next for each permit.
local TOGETHER = 20000
-- How long a process that has died holds up the others, beyond its next look.
local GRACE = SECOND

-- Returns nothing if it is the caller's turn. Else: when to look again, and when there is capacity, if that is known.
local function obstacle_for(ctx, guard, request, place, ahead)
  local pause_ends = ctx.pattern_lengths and require('controls.lookup').key_pause(ctx, guard.key)
  local due = rules.kind_of(guard).check(ctx, guard, request)
  local capacity_at = guard.traits.has_known_wait and due or nil
  if pause_ends then return pause_ends, max(pause_ends, capacity_at or 0) end
  if ahead and ahead.place < place - (ctx.is_clock_set and 0 or TOGETHER) then return ahead.expiry, capacity_at end
  local reserved, ends = shares.reserved_for_jobs(ctx, guard)
  local line = lines.get(ctx, guard.resource)
  if line and lines.saved_until(line) > ctx.now then
    reserved, ends = max(reserved, line.saved.amount), min(ends, lines.saved_until(line))
  end
  if reserved == 0 then return due, capacity_at end
  due = decisions.check_beside(ctx, guard, request, reserved, NEVER)
  if guard.traits.has_known_wait and (due or NEVER) < NEVER then capacity_at = due end
  return due and min(due, ends), capacity_at
end

local function grant(ctx, guard, request)
  local granted = grants.take(ctx, request, 1)
  if guard.traits.counts_starts then
    shares.charge_callers(ctx, guard, guard.cost)
    shares.charge_tenant(ctx, guard, request.rank, guard.cost, ctx.now)
  end
  return granted
end

-- Notifications bring news at once. The poll is for when one is missed, and is slower the more there are that poll.
local function seconds_until_next_look(ctx, due, account)
  local pollers = max(ctx.args.guards, account and ctx:call('ZCARD', account.queue) or 0)
  local interval = ctx.is_clock_set and 30 * units.DAY or min(5 * SECOND, max(SECOND / 2, pollers * 50000))
  return min(max(0, due - ctx.now), interval) / SECOND
end

-- Answers the requests in order, up to the first that must wait. Returns the reply, and how many are granted.
local function answer_requests(ctx, account, was_waiting)
  local args = ctx.args
  local ahead, reply, granted = account and queue.trim_to_first(ctx, account), {answers = {}}, 0
  for index, request in ipairs(args.requests) do
    local guard, place = request.guards[1], ctx.now - request.waited
    guard.has_waiting_caller = was_waiting
    local due, capacity_at = obstacle_for(ctx, guard, request, place, ahead)
    -- The last request of a longer queue only keeps the turn of those behind it.
    if not due and index == #args.requests and index < args.waiting then due, reply.has_more = ctx.now, true end
    if due and guard.is_oversize then
      -- It must not hold up other callers or jobs, so it gets no place in the queue.
      reply.answers[index] = {
        retry_after = due < NEVER and ctx:seconds_until(due), oversize_for = seconds_until_next_look(ctx, due, account),
      }
    elseif not due then
      reply.answers[index], granted = grant(ctx, guard, request), granted + 1
    elseif not reply.has_more then
      reply.answers[index] = {retry_after = (capacity_at or NEVER) < NEVER and ctx:seconds_until(capacity_at)}
    end
    if due and not guard.is_oversize and (request.may_wait or reply.has_more) then
      reply.seconds_until_due = seconds_until_next_look(ctx, due, account)
      queue.put(ctx, guard, args.process, place, reply.seconds_until_due * SECOND + GRACE, args.waiting - index + 1)
      break
    end
  end
  return reply, granted
end

function permits.give(ctx, guard)
  local args = ctx.args
  require('guards.silences').write_pulse(ctx, false)
  local account = queue.account_of(ctx, guard.resource)
  local was_waiting = account and queue.remove(ctx, account, args.process)
  local reply, granted = answer_requests(ctx, account, was_waiting)
  account = queue.account_of(ctx, guard.resource)
  local first = account and queue.trim_to_first(ctx, account)
  local is_still_first = first and first.process == args.process
  if granted > 0 or (was_waiting and not is_still_first and (not reply.seconds_until_due or args.gave_up > 0)) then
    if not is_still_first then queue.notify_first(ctx, guard.resource) end
    lines.notify(ctx, guard.resource)
  end
  require('room.changes').write(ctx)
  return reply, granted
end

return permits
