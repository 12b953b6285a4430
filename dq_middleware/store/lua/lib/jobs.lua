-- The jobs in the waiting room, and their counts.
--
-- room:jobs      hash of `JOB_ID -> ROUTE PLACE SENT SINCE BLOCKED CODE STATE LANE CLAIM ESTIMATE DEATHS CRASHES MARKS
--                ORDER RANK RULES`. A `*` stands for none.
--                  SENT      tells two sendings of one message apart
--                  SINCE     when the job came to the room, or back from a snooze. BLOCKED is its first refusal.
--                            These three are less PLACE.
--                  CODE      the fingerprint of the code that worked out RULES (deploys.lua)
--                  STATE     format.py has the states. It is followed by 1 while a worker has a claim on the job.
--                  CLAIM     the last claim, `FENCE-NUMBER@WORKER`, or `back:TIME` if a worker has put the job back to
--                            wait at that time.
--                            ESTIMATE is the running time that it was charged (shares.lua).
--                  DEATHS    how many claims have lapsed. CRASHES counts those while it ran alone.
--                  ORDER     see orders.lua
--                  RANK      `LEVEL THREAD_LEVEL TENANT`: its priority on guards and for threads, and its tenant
--                A small message follows, after a newline: an entry of its own would cost as much as it does.
-- room:messages  hash of `JOB_ID -> message`, for the larger ones
-- room:resent    sorted set, in their order, of the ids that have `+SENT` in them (arrival.lua)
-- room:waiting   hash of `ROUTE -> count`. `room:claimed` and `room:delayed` count the other jobs.
-- room:age-counts  hash of `ROUTE SECOND -> count` (no space), by the second of the waiting jobs' SINCE. `room:ages`
--                  has its fields in their order.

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

-- When the claim on a live job lapses, if its timer is set for `expiry`. Returns nothing if it has lapsed.
local function claim_lapses_at(job, expiry)
  if expiry <= now then
    expiry = max(expiry, tonumber(call('ZSCORE', VOUCHED, match(job.claim, '@(.*)$') or '')) or 0)
  end
  if expiry > lease_time then return lapses_at(expiry) end
end

-- A claim that has lapsed stays on record until a worker looks at it.
local function is_claimed(job)
  return job.live and claim_lapses_at(job, scheduled('#' .. job.id) or 0) ~= nil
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
  for index, record in ipairs(call_with('HMGET', ROOM .. 'jobs', ids)) do unparsed[ids[index]] = record end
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

-- Changes to the counts: by the hash's name, and then by field.
local count_changes = {}

local function age_field(route, time)
  return format('%s%010d', route, time / SECOND)
end

local function note_change(name, field, change)
  local changes = count_changes[name] or {}
  count_changes[name], changes[field] = changes, (changes[field] or 0) + change
end

local function change_count(name, route, since, change)
  note_change(name, route, change)
  if name == 'waiting' then note_change('age-counts', age_field(route, since), change) end
end

local function uncount(job)
  if job.counted_in then change_count(job.counted_in, job.counted_route, job.counted_since, -1) end
end

-- Takes a few commands, however many routes have changed.
local function write_counts(name, changes)
  local fields, kept, gone, ages = {}, {}, {}, {}
  for field, change in pairs(changes) do
    if change ~= 0 then fields[#fields + 1] = field end
  end
  for index, stored in ipairs(call_with('HMGET', ROOM .. name, fields) or {}) do
    local field = fields[index]
    local count = (tonumber(stored) or 0) + changes[field]
    if stored and not tonumber(stored) then set_aside(Key.ROOM .. name, field, stored) end
    if count > 0 then kept[#kept + 1], kept[#kept + 2] = field, int(count) else gone[#gone + 1] = field end
    if count <= 0 or not stored then ages[field] = count > 0 and 0 end
  end
  call_with('HSET', ROOM .. name, kept)
  call_with('HDEL', ROOM .. name, gone)
  if name == 'age-counts' then write_scores(ROOM .. 'ages', ages, '%d') end
end

-- Returns whether it deleted any.
local function write_jobs()
  for id in pairs(JOBS.changed) do
    local job = JOBS.loaded[id]
    if string.find(id, '+', 1, true) then write_scores(ROOM .. 'resent', {[id] = job and 0}, '%d') end
    if job then
      uncount(job)
      change_count(count_of(job), job.route, job.since, 1)
    end
  end
  local has_deleted = write_records(JOBS, encode_job)
  for name, changes in pairs(count_changes) do write_counts(name, changes) end
  return has_deleted
end
