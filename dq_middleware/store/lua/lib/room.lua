-- The waiting room's records, and how a job takes and leaves its position in a line.
--
-- jobs      hash of `JOB_ID -> ROUTE PLACE SENT SINCE REVISION STATE AT KEPT MOVES CLAIM LIVE GUARDS`
--             SENT      tells two sendings of one message apart; `=` if it equals PLACE
--             SINCE     when the job began to wait, less PLACE
--             REVISION  the actor's revision when a worker last worked out GUARDS
--             STATE     format.py has the states
--             AT, KEPT  indexes in GUARDS of the line it waits in, and of one where it keeps its place, or 0
--             CLAIM     the last claim on it, or `-`; LIVE is 1 until that claim lapses
--           A small message follows, after a newline: an entry of its own would cost as much as it does.
-- messages  hash of `JOB_ID -> message`, for the larger ones
-- common    hash of `ROUTE RESOURCE -> ` the resources that every job in that line needs (lines of two or more)
-- waiting   hash of `ROUTE -> count`; `ages:ROUTE` and `age-counts:ROUTE` count by the second when the wait began

local MESSAGES, COMMON, REVISIONS = PREFIX .. 'messages', PREFIX .. 'common', PREFIX .. 'revisions'
local SMALL_MESSAGE = 512

local function parse_job(id, record)
  local header, tail = match(record, '^([ -~]*)(.*)$')
  local route, place, sent, since, revision, state, at, kept, moves, claim, live, rules =
    match(header, '^(%S+) (%d+) (%S+) (%S+) (%d+) (%l) (%d+) (%d+) (%d+) (%S+) (%d) (%[%S*%])$')
  local job = {
    id = id, route = route, place = tonumber(place), sent = sent == '=' and place or sent, since = place + since,
    revision = revision, state = state, at = tonumber(at), kept = tonumber(kept), moves = tonumber(moves),
    claim = claim, live = live == '1', rules = rules, guards = read_guards(rules, 1), tail = tail,
  }
  for _, guard in ipairs(job.guards) do
    assert(KINDS[guard.kind] and #guard.action == 1 and string.find(Action.ALL, guard.action, 1, true))
    assert(min(guard.max_wait, guard.max, guard.span, guard.cost) >= 0 and type(guard.extra) == 'number')
  end
  assert(string.find(State.ALL, state, 1, true) and (state ~= State.IN_LINE or job.guards[job.at]))
  assert(#route == 10 and (tail == '' or string.sub(tail, 1, 1) == '\n'))
  return job
end

-- Returns nothing for a job that the room does not have. For one that cannot be read, returns nil and its record.
local function load_job(id)
  local record = anyone_waits and call('HGET', JOBS, id)
  if not record then return nil end
  local is_sound, job = pcall(parse_job, id, record)
  if is_sound then return job end
  return nil, record
end

local function save_job(job)
  local place = int(job.place)
  call('HSET', JOBS, job.id, format('%s %s %s %d %s %s %d %d %d %s %d ',
    job.route, place, job.sent == place and '=' or job.sent, job.since - job.place, job.revision, job.state,
    job.at, job.kept, job.moves, job.claim, job.live and 1 or 0) .. job.rules .. job.tail)
  anyone_waits = true
end

-- The caller then saves the job.
local function keep_message(job, message)
  if job.tail == '' and not job.is_new then call('HDEL', MESSAGES, job.id) end
  job.tail = #message <= SMALL_MESSAGE and '\n' .. message or ''
  if job.tail == '' then call('HSET', MESSAGES, job.id, message) end
end

local function message_size(job)
  return job.tail == '' and call('HSTRLEN', MESSAGES, job.id) or #job.tail - 1
end

local function message_of(id)
  return match(call('HGET', JOBS, id) or '', '^[^\n]*\n(.*)$') or call('HGET', MESSAGES, id) or ''
end

local function revision_of(route)
  return call('HGET', REVISIONS, actor_of(route)) or '0'
end

local function count_waiting(job, change)
  local second, counts = int(job.since / SECOND), PREFIX .. 'age-counts:' .. job.route
  if call('HINCRBY', PREFIX .. 'waiting', job.route, change) == 0 then call('HDEL', PREFIX .. 'waiting', job.route) end
  local count = call('HINCRBY', counts, second, change)
  if count == 0 then
    call('HDEL', counts, second)
    call('ZREM', PREFIX .. 'ages:' .. job.route, second)
  elseif count == 1 then
    call('ZADD', PREFIX .. 'ages:' .. job.route, second, second)
  end
end

local function line_member(job, guard)
  return guard.variant .. '|' .. job.route .. format('%016d', job.place) .. job.id
end

local function resources_of(job)
  local resources = ' '
  for _, guard in ipairs(job.guards) do resources = resources .. guard.resource .. ' ' end
  return resources
end

local function shared_resources(these, those)
  local shared = ' '
  for resource in string.gmatch(these, '%S+') do
    if string.find(those, ' ' .. resource .. ' ', 1, true) then shared = shared .. resource .. ' ' end
  end
  return shared
end

-- Returns what all the jobs of a line need, and whether that is on record.
local function common_resources(guard, head)
  local common = call('HGET', COMMON, head.route .. guard.resource)
  if common then return common, true end
  local job = load_job(head.id)
  return job and resources_of(job) or ' ', false
end

local function enter_line(job, guard, due)
  local head = head_of(guard, job.route)
  if head then
    local common, is_recorded = common_resources(guard, head)
    local narrowed = shared_resources(common, resources_of(job))
    if narrowed ~= common or not is_recorded then call('HSET', COMMON, job.route .. guard.resource, narrowed) end
    -- What holds up the rest of a dormant line may not hold up this job.
    if narrowed ~= common and scheduled(job.route, guard.resource) == DORMANT then
      schedule(job.route, guard.resource, now)
    end
  end
  call('ZADD', PREFIX .. 'line:' .. guard.key, '0', line_member(job, guard))
  if not head or job.place <= head.place or not scheduled(job.route, guard.resource) then
    schedule_by(job.route, guard.resource, due)
  end
end

local function close_line_if_empty(guard, route)
  if head_of(guard, route) then return end
  unschedule(route, guard.resource)
  call('HDEL', COMMON, route .. guard.resource)
end

local function remove_from_lines(job)
  if job.state ~= State.IN_LINE then return end
  for _, index in ipairs({job.at, job.kept}) do
    local guard = job.guards[index]
    if guard then
      call('ZREM', PREFIX .. 'line:' .. guard.key, line_member(job, guard))
      close_line_if_empty(guard, job.route)
    end
  end
  job.state, job.kept = State.OUT_OF_LINE, 0
end

-- Takes the job out of its line, and wakes every line that may have been waiting behind it.
local function leave_line(job)
  if job.state ~= State.IN_LINE then return end
  remove_from_lines(job)
  for _, guard in ipairs(job.guards) do notify(guard) end
end

-- When `max_wait` runs out for a job behind this obstacle. It never does during a pause, which may end
-- at any time, so the job is then looked at now and again.
local function deadline_of(job, obstacle)
  local max_wait = obstacle.guard.max_wait
  if max_wait == 0 then return nil end
  return obstacle.reason == 'paused' and now + max(max_wait, 60 * SECOND) or job.since + max_wait
end

local function put_in_line(job, obstacle)
  job.state, job.at = State.IN_LINE, obstacle.guard.index
  save_job(job)
  enter_line(job, obstacle.guard, obstacle.due)
  local deadline = deadline_of(job, obstacle)
  if deadline then schedule(job.route, '#' .. job.id, deadline) else unschedule(job.route, '#' .. job.id) end
end

local function start_claim(job, claim, lease_span)
  if not job.live then count_waiting(job, '-1') end
  job.claim, job.live = claim, true
  schedule(job.route, '#' .. job.id, now + lease_span)
end

local function end_claim(job)
  if job.live then count_waiting(job, '1') end
  job.live = false
end

-- Puts a job whose claim or snooze is over back at its old place. One with no guards is simply due.
local function return_to_line(job)
  end_claim(job)
  leave_line(job)
  local guard = job.state ~= State.CANCELLED and (job.guards[job.at] or job.guards[1])
  if guard then return put_in_line(job, {guard = guard, due = now}) end
  if job.state ~= State.CANCELLED then job.state = State.OUT_OF_LINE end
  save_job(job)
  schedule(job.route, '#' .. job.id, now)
end

local function set_expiry(job, time)
  call('ZADD', expiries(job.route), int(time), job.id)
  call('PEXPIRE', expiries(job.route), MARKS_TTL)
  touched_routes[job.route] = true
end

local function leave_route(job)
  leave_line(job)
  if not job.live then count_waiting(job, '-1') end
  unschedule(job.route, '#' .. job.id)
  call('ZREM', expiries(job.route), job.id)
  call('HDEL', PREFIX .. 'marks:' .. job.route, job.id)
end

local function remove_job(job)
  leave_route(job)
  call('HDEL', JOBS, job.id)
  if job.tail == '' then call('HDEL', MESSAGES, job.id) end
end
