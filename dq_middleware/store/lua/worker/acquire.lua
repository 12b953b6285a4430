-- Gives permits for one guard to a process's callers, in their order, and keeps its ticket (tickets.lua) up to date.
--
--arg rule      json      of any of the callers, for when none is left
--arg requests  list      `{rule, id, route, rank, waited, may_wait}` for the first of them
--arg waiting   number    how many callers the process has for this guard
--arg guards    number    for how many guards it has callers
--arg gave_up   number    how many have given up since the last call
--arg process   text
--arg worker    text
--arg lease     duration
--
-- Returns a Permits.
--
-- room:permits  hash of `KIND OUTCOME -> count`, for the metrics

--include base
--include guards

local shared = read_guard(args.rule)

local function count_permits(outcome, count)
  if count == 0 then return end
  local key = PREFIX .. Key.ROOM .. 'permits'
  call('HINCRBY', key, shared.kind .. ' ' .. outcome, int(count))
  call('PEXPIRE', key, ttl(30 * DAY))
end

local function as_job(request)
  return {id = request.id, route = request.route, guards = {read_guard(request.rule)}, is_caller = true}
end

local function acquire_unopposed()
  local job = args.waiting == 1 and as_job(args.requests[1])
  if not job or not is_quiet(job.guards) or key_pause(shared.key) then return nil end
  if KINDS[shared.kind].check(job.guards[1], job) then return nil end
  count_permits('granted', 1)
  count_permits('gave_up', args.gave_up)
  return with_receipt(cjson.encode({answers = {take_guards(job, 1)}}))
end

local early_reply = earlier_reply() or acquire_unopposed()
if early_reply then return early_reply end

--slow path
--include decisions

-- Callers that came within this time count as having come together, so that a busy key is not passed from one process
-- to the next for each permit.
local TOGETHER = 20000
-- How long a process that has died holds up the others, beyond its next look.
local TICKET_GRACE = SECOND

-- Returns nothing if it is the caller's turn. Else: when to look again, and when there is room, if that is known.
local function caller_obstacle(guard, job, place, ahead)
  local pause_ends = key_pause(guard.key)
  local due = KINDS[guard.kind].check(guard, job)
  local is_rate = KINDS[guard.kind].has_window
  local room_at = is_rate and due or nil
  if pause_ends then return pause_ends, max(pause_ends, room_at or 0) end
  if ahead and ahead.place < place - (clock_is_set and 0 or TOGETHER) then return ahead.expiry, room_at end

  local reserved, ends = reserved_for_jobs(guard)
  local line = get_record(LINES, guard.resource)
  if line and saved_until(line) > now then
    reserved, ends = max(reserved, tonumber(match(line.saved, ' (%d+)'))), min(ends, saved_until(line))
  end
  if reserved == 0 then return due, room_at end
  due = check_room(guard, job, reserved, NEVER)
  if is_rate and (due or NEVER) < NEVER then room_at = due end
  return due and min(due, ends), room_at
end

local function grant_permit(guard, job, rank)
  local grant = take_guards(job, 1)
  if KINDS[guard.kind].has_window then
    charge_callers(guard, guard.cost)
    charge_tenant(guard, rank, guard.cost)
  end
  return grant
end

-- Notifications bring news at once. The poll is for when one is missed, and is slower the more there are that poll.
local function poll_interval(account)
  local pollers = max(args.guards, account and call('ZCARD', account.queue) or 0)
  return clock_is_set and 30 * DAY or min(5 * SECOND, max(SECOND / 2, pollers * 50000))
end

local function next_look(due, account)
  return min(max(0, due - now), poll_interval(account)) / SECOND
end

local function acquire()
  write_pulse(false)
  local account = account_of(shared)
  local had_ticket = account and remove_ticket(account, args.process)
  local ahead, reply, granted = account and first_ticket(account), {answers = {}}, 0
  for index, request in ipairs(args.requests) do
    local job, place = as_job(request), now - request.waited
    local guard = job.guards[1]
    guard.has_ticket = had_ticket
    local due, room_at = caller_obstacle(guard, job, place, ahead)
    -- The last request of a longer queue only keeps the turn of those behind it.
    if not due and index == #args.requests and index < args.waiting then due, reply.has_more = now, true end
    if due and guard.is_oversize then
      -- It must not hold up other callers or jobs, so it gets no ticket.
      reply.answers[index] = {retry_after = due < NEVER and seconds_until(due), oversize_for = next_look(due, account)}
    elseif not due then
      reply.answers[index], granted = grant_permit(guard, job, request.rank), granted + 1
    elseif not reply.has_more then
      reply.answers[index] = {retry_after = room_at and room_at < NEVER and seconds_until(room_at) or false}
    end
    if due and not guard.is_oversize and (request.may_wait or reply.has_more) then
      reply.seconds_until_due = next_look(due, account)
      put_ticket(guard, args.process, place, reply.seconds_until_due * SECOND + TICKET_GRACE, args.waiting - index + 1)
      break
    end
  end

  account = account_of(shared)
  local first = account and first_ticket(account)
  local is_still_first = first and first.process == args.process
  if granted > 0 or (had_ticket and not is_still_first and (not reply.seconds_until_due or args.gave_up > 0)) then
    if not is_still_first then notify_first_caller(shared) end
    notify_line(shared)
  end
  count_permits('granted', granted)
  count_permits('gave_up', args.gave_up)
  write_room()
  return cjson.encode(reply)
end

return with_receipt(acquire())
