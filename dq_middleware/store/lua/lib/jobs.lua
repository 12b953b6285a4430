-- The jobs in the waiting room, and their counts.
--
-- room:jobs      hash of `JOB_ID -> ROUTE PLACE SENT SINCE BLOCKED CODE STATE LANE CLAIM ESTIMATE DEATHS CRASHES MARKS
--                ORDER RANK RULES`. A `*` stands for none.
--                  SENT      tells two sendings of one message apart
--                  SINCE     when the job came to the room, or back from a snooze. BLOCKED is its first refusal.
--                            These three are less PLACE.
--                  CODE      the fingerprint of the code that worked out RULES (deploys.lua)
--                  STATE     format.py has the states. It is followed by 1 while a worker has a claim on the job.
--                  CLAIM     the last claim. ESTIMATE is the running time that it was charged (shares.lua).
--                  DEATHS    how many claims have lapsed. CRASHES counts those while it ran alone.
--                  ORDER     see orders.lua
--                  RANK      `LEVEL THREAD_LEVEL TENANT`: its priority on guards and for threads, and its tenant
--                A small message follows, after a newline: an entry of its own would cost as much as it does.
-- room:messages  hash of `JOB_ID -> message`, for the larger ones
-- room:waiting   hash of `ROUTE -> count`. `room:claimed` and `room:delayed` count the other jobs.
-- room:ages:ROUTE, room:age-counts:ROUTE  count the waiting jobs by the second of their SINCE

local JOBS, MESSAGES = new_table('jobs'), ROOM .. 'messages'
local NONE = '*'
local RECORD = '^(%S+) (%d+) (%S+) (%S+) (%S+) (%S+) ([' .. State.ALL .. '])(%d) (%S+) (%S+) (%d+) (%d+) (%d+) (%l*) '
  .. '(%S+) (%-?%d+ %-?%d+ (%S+)) ([!-~]+)(.*)$'
local guards_by_rules, unparsed = {}, {}

local function set_rules(job, rules)
  local guards = guards_by_rules[rules] or read_guards(rules, 1)
  job.rules, job.guards, guards_by_rules[rules] = rules, guards, guards
end

local function set_rank(job, rank)
  job.rank, job.tenant = rank, match(rank, '%S+$')
end

local function count_of(job)
  return job.live and 'claimed' or job.state == State.DELAYED and 'delayed' or 'waiting'
end

local function check_guards(guards)
  for _, guard in ipairs(guards) do
    assert(KINDS[guard.kind] and #guard.action == 1 and string.find(Action.ALL, guard.action, 1, true))
    assert(min(guard.max_wait, guard.max, guard.span, guard.cost) >= 0 and type(guard.extra) == 'number')
  end
  guards.is_checked = true
end

local function parse_job(id, record)
  local route, place, sent, since, blocked, code, state, live, lane, claim, estimate, deaths, crashes, marks, order,
    rank, tenant, rules, tail = match(record, RECORD)
  place = tonumber(place)
  local job = {
    id = id, route = route, place = place, sent = place + sent, since = place + since, code = code, state = state,
    blocked = blocked ~= NONE and place + blocked or nil, live = live == '1', lane = lane ~= NONE and lane or nil,
    claim = claim, estimate = tonumber(estimate), deaths = tonumber(deaths), marks = marks, order = order,
    rank = rank, tenant = tenant, tail = tail, rules = rules, guards = false, counted_route = route,
    counted_in = false, counted_since = place + since, crashes = tonumber(crashes),
  }
  set_rules(job, rules)
  if not job.guards.is_checked then check_guards(job.guards) end
  assert(#route == 10 and (state == State.IN_LINE) == (lane ~= NONE) and (string.byte(tail) or 10) == 10)
  job.counted_in = count_of(job)
  return job
end

local function encode_job(job)
  local place = job.place
  return format('%s %d %d %d %s %s %s%d %s %s %d %d %d %s ', job.route, place, job.sent - place, job.since - place,
    job.blocked and int(job.blocked - place) or NONE, job.code, job.state, job.live and 1 or 0, job.lane or NONE,
    job.claim, job.estimate, job.deaths, job.crashes, job.marks)
    .. job.order .. ' ' .. job.rank .. ' ' .. job.rules .. job.tail
end

local function new_job(id, route, sent)
  return {
    -- A sender's clock may run ahead, and its jobs must not be passed over for that long.
    id = id, route = route, place = sent > now + SECOND and now or sent, sent = sent, since = now, code = NONE,
    state = State.OUT_OF_LINE, claim = NONE, estimate = 0, deaths = 0, marks = '', order = NONE, rank = '0 0 *',
    tenant = NONE, rules = '[]', guards = {}, tail = '', crashes = 0, is_new = true,
  }
end

-- Returns nothing for a job that the room does not have. For one that cannot be read, its record follows.
local function get_job(id)
  if JOBS.loaded[id] ~= nil then return JOBS.loaded[id] end
  local record = unparsed[id] or call('HGET', ROOM .. 'jobs', id)
  if not record then return false end
  local is_sound, job = pcall(parse_job, id, record)
  if not is_sound then return false, record end
  JOBS.loaded[id] = job
  return job
end

-- Reads in one command the records that `get_job` is about to need.
local function prefetch_jobs(ids)
  if not ids[2] then return end
  for index, record in ipairs(call('HMGET', ROOM .. 'jobs', unpack(ids))) do unparsed[ids[index]] = record end
end

-- The caller then puts the job.
local function keep_message(job, message)
  if job.tail == '' and not job.is_new then call('HDEL', MESSAGES, job.id) end
  job.tail = #message <= 512 and '\n' .. message or ''
  if job.tail == '' then call('HSET', MESSAGES, job.id, message) end
end

local function message_of(job)
  return job.tail == '' and (call('HGET', MESSAGES, job.id) or '') or string.sub(job.tail, 2)
end

-- Changes to the counts: by route, and then by the count's name or, for ages, by the second.
local count_changes = {}

local function change_count(name, route, since, change)
  local changes, second = count_changes[route] or {}, floor(since / SECOND)
  count_changes[route], changes[name] = changes, (changes[name] or 0) + change
  if name == 'waiting' then changes[second] = (changes[second] or 0) + change end
end

local function uncount(job)
  if job.counted_in then change_count(job.counted_in, job.counted_route, job.counted_since, -1) end
end

local function add_to_count(key, field, change)
  local count = call('HINCRBY', key, field, int(change))
  if count <= 0 then call('HDEL', key, field) end
  return count
end

local function add_to_ages(prefix, route, second, change)
  local count = add_to_count(prefix .. 'age-counts:' .. route, second, change)
  if count <= 0 then
    call('ZREM', prefix .. 'ages:' .. route, second)
  elseif count == change then
    call('ZADD', prefix .. 'ages:' .. route, second, second)
  end
end

-- Returns whether it deleted any.
local function write_jobs()
  for id in pairs(JOBS.changed) do
    local job = JOBS.loaded[id]
    if job then
      uncount(job)
      change_count(count_of(job), job.route, job.since, 1)
    end
  end
  local has_deleted = write_records(JOBS, encode_job)
  for route, changes in pairs(count_changes) do
    for name, change in pairs(changes) do
      if change ~= 0 and type(name) == 'number' then add_to_ages(ROOM, route, int(name), change) end
      if change ~= 0 and type(name) == 'string' then add_to_count(ROOM .. name, route, change) end
    end
  end
  return has_deleted
end
