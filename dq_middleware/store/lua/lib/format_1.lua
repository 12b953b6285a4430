-- The waiting room of the first release, whose jobs worker/adopt.lua moves into this one.
--
-- jobs            hash of `JOB_ID -> ROUTE PLACE SENT SINCE REVISION STATE AT KEPT MOVES CLAIM LIVE GUARDS`, and then a
--                 small message. SENT is `=` if it equals PLACE, and SINCE is less PLACE. AT and KEPT are the indexes
--                 in GUARDS of the lines that it is in. STATE is as here, or `x` if it is cancelled.
-- messages        hash of the larger messages
-- line:KEY        sorted set, in the order of its members `VARIANT|ROUTE PLACE JOB_ID` (no spaces)
-- agenda:ROUTE    sorted set of a route's lines and `#JOB_ID` timers, by time. `routes` has each route's earliest.
-- waiting         hash of `ROUTE -> count`; `ages:ROUTE` and `age-counts:ROUTE` count by the second when a wait began
-- common, marks:ROUTE, expiries:ROUTE    by `ROUTE RESOURCE` and by job

local function parse_format_1_job(id, record)
  local route, place, sent, since, state, at, kept, live, rules, tail =
    match(record, '^(%S+) (%d+) (%S+) (%S+) %d+ (%l) (%d+) (%d+) %d+ %S+ (%d) ([!-~]+)(.*)$')
  local job = new_job(id, route, tonumber(sent == '=' and place or sent))
  set_rules(job, rules)
  check_guards(job.guards)
  assert(#route == 10 and (tail == '' or string.byte(tail) == 10))
  job.place, job.since, job.tail, job.code = tonumber(place), place + since, tail, '********'
  job.old = {state = state, is_live = live == '1', guard = job.guards[tonumber(at)], kept = job.guards[tonumber(kept)]}
  return job
end

-- As get_job. `old` has its position in format 1, and `timer`.
local function get_format_1_job(id)
  local record = id ~= Key.PLACEHOLDER and call('HGET', PREFIX .. 'jobs', id)
  if not record then return nil end
  local is_sound, job = pcall(parse_format_1_job, id, record)
  if not is_sound then return nil, record end
  job.old.timer = tonumber(call('ZSCORE', PREFIX .. 'agenda:' .. job.route, '#' .. id))
  job.old.is_claimed = job.old.is_live and (job.old.timer or 0) > now
  job.marks = match(call('HGET', PREFIX .. 'marks:' .. job.route, id) or '', '^%l*')
  return job
end

local function format_1_message(job)
  return job.tail == '' and (call('HGET', PREFIX .. 'messages', job.id) or '') or string.sub(job.tail, 2)
end

local function close_format_1_line(route, variant, key)
  if members_with(PREFIX .. 'line:' .. key, variant .. '|' .. route, '1')[1] then return end
  call('ZREM', PREFIX .. 'agenda:' .. route, variant .. ':' .. key)
  call('HDEL', PREFIX .. 'common', route .. variant .. ':' .. key)
end

local function close_format_1_route(route)
  if call('EXISTS', PREFIX .. 'agenda:' .. route) == 1 then return end
  call('ZREM', PREFIX .. 'routes', route)
  call('HDEL', PREFIX .. 'waiting', route)
  call('HDEL', PREFIX .. 'sweeps', route)
  for _, name in ipairs({'ages:', 'age-counts:', 'marks:', 'expiries:'}) do call('DEL', PREFIX .. name .. route) end
end

local function uncount_in_format_1(route, second)
  if call('HINCRBY', PREFIX .. 'waiting', route, '-1') <= 0 then call('HDEL', PREFIX .. 'waiting', route) end
  if call('HINCRBY', PREFIX .. 'age-counts:' .. route, second, '-1') > 0 then return end
  call('HDEL', PREFIX .. 'age-counts:' .. route, second)
  call('ZREM', PREFIX .. 'ages:' .. route, second)
end

-- Moves the job into this room, at its place. Returns it, unless the room has it already.
local function adopt(job)
  local old, id, route, message = job.old, job.id, job.route, format_1_message(job)
  local expires_at = tonumber(call('ZSCORE', PREFIX .. 'expiries:' .. route, id))
  for _, guard in pairs({old.guard, old.kept}) do
    call('ZREM', PREFIX .. 'line:' .. guard.key, guard.variant .. '|' .. route .. format('%016d', job.place) .. id)
    close_format_1_line(route, guard.variant, guard.key)
    notify(guard)
  end
  if old.timer then call('ZREM', PREFIX .. 'agenda:' .. route, '#' .. id) end
  if expires_at then call('ZREM', PREFIX .. 'expiries:' .. route, id) end
  if job.marks ~= '' then call('HDEL', PREFIX .. 'marks:' .. route, id) end
  if job.tail == '' then call('HDEL', PREFIX .. 'messages', id) end
  call('HDEL', PREFIX .. 'jobs', id)
  if not old.is_live then uncount_in_format_1(route, int(job.since / SECOND)) end

  local same = get_job(id)
  if same and same.sent == job.sent then return nil end
  if same then job.id = match(id, '^[^+]*') .. '+' .. int(job.sent) end
  keep_message(job, message)
  if old.is_live then add_mark(job, Mark.REDELIVERED) end
  if old.state == 'x' then add_mark(job, Mark.CANCELLED) end
  if expires_at then
    add_mark(job, Mark.EXPIRES)
    schedule('!' .. job.id, expires_at)
  end
  if old.state == State.SNOOZING and old.timer and not old.is_live then
    job.state = State.SNOOZING
    put_record(JOBS, job)
    schedule('#' .. job.id, old.timer)
  elseif old.guard and old.state ~= 'x' then
    job.blocked = job.since
    wait_for(job, {guard = old.guard, due = now})
  else
    return_to_line(job)
  end
  return job
end
