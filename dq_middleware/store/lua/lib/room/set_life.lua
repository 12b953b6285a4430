-- A job set's life: it is opened and closed, may be cancelled, and finishes.
--
-- It is active while it is open or has a pending member, and at rest otherwise. It finishes when it first comes to
-- rest. A retried dead letter makes it active again, but it stays finished.
local schedule = require('room.schedule')
local sets = require('room.sets')
local units = require('call.units')

local set_life = {}

local int = units.int
-- A worker must skip each cancelled member, before all other jobs. At this pace it has time for those too.
local CANCELS_PER_STEP, BETWEEN_STEPS = 32, 5000
local IDS_PER_STEP, DROPPED_PER_CALL = 256, 200

local function keep_for(ctx, set, span)
  ctx:call('PEXPIRE', 'set:' .. set.id, ctx:ttl(span))
  ctx:call('PEXPIRE', 'set-failed:' .. set.id, ctx:ttl(span))
  local name_key = 'set-name:' .. set.name
  if ctx:call('GET', name_key) == set.id then ctx:call('PEXPIRE', name_key, ctx:ttl(span)) end
end

-- The message waits as a job, which no crash loses. The worker that claims it adds the progress, and sends it.
local function enter_on_finish(ctx, set)
  local key, fields = 'set:' .. set.id, {'on_finish_id', 'on_finish_route', 'on_finish'}
  local id, route, message = unpack(ctx:call('HMGET', key, unpack(fields)))
  if not (id and route and message) then return end
  ctx:call('HDEL', key, unpack(fields))
  local job = require('room.jobs').new(ctx, id, route, set.opened_at)
  job.final_progress = cjson.encode(sets.progress(ctx, set))
  require('room.life').enter(ctx, job, {message = message})
end

local function list_as_resting(ctx, set)
  ctx:call('ZREM', 'active-sets', set.id)
  ctx:call('ZREM', 'cancelled-sets', set.id)
  local gone = ctx:call('ZRANGEBYSCORE', 'resting-sets', '-inf', int(ctx.now), 'LIMIT', '0', int(DROPPED_PER_CALL))
  require('call.bulk').call(ctx, 'ZREM', 'resting-sets', gone)
  ctx:call('ZADD', 'resting-sets', int(set.kept_until), set.id)
  require('call.expiry').extend(ctx, 'resting-sets', set.kept_for)
end

function set_life.rest_if_done(ctx, set)
  if sets.pending(set) > 0 or set.open_until > 0 or set.kept_until > 0 then return end
  set.kept_until, set.joined = ctx.now + set.kept_for, {}
  sets.put(ctx, set)
  ctx:call('UNLINK', 'set-members:' .. set.id)
  schedule.set(ctx, schedule.SET_CANCEL .. set.id, false)
  list_as_resting(ctx, set)
  keep_for(ctx, set, set.kept_for)
  if set.finished_at > 0 then return end
  set.finished_at = ctx.now
  schedule.set(ctx, schedule.SET_FINISH .. set.id, ctx.now)
  enter_on_finish(ctx, set)
end

function set_life.activate(ctx, set)
  if set.kept_until > 0 then
    keep_for(ctx, set, 3650 * units.DAY)
    ctx:call('ZREM', 'resting-sets', set.id)
  end
  set.kept_until = 0
  ctx:call('ZADD', 'active-sets', int(set.opened_at), set.id)
  sets.put(ctx, set)
end

local function set_open_until(ctx, set, time)
  set.open_until = time or 0
  schedule.set(ctx, schedule.SET_SENDER .. set.id, time)
  sets.put(ctx, set)
end

-- The sender is alive, even if it was taken for dead.
function set_life.keep_open(ctx, set)
  set.is_abandoned = 0
  set_open_until(ctx, set, ctx.now + set.span)
end

function set_life.close(ctx, set, is_abandoned)
  set.is_abandoned = is_abandoned and 1 or 0
  set_open_until(ctx, set, false)
  set_life.rest_if_done(ctx, set)
end

-- The sender gets a second span, since an outage may have kept it from calling.
function set_life.step_sender(ctx, set)
  if set.open_until == 0 then return end
  if set.is_in_doubt == 1 then return set_life.close(ctx, set, true) end
  set.is_in_doubt = 1
  set_open_until(ctx, set, ctx.now + set.span)
end

-- From now on no member is woken. Those on the broker count at once, since they may never come back.
function set_life.cancel(ctx, set)
  set.cancelled_at = ctx.now
  set.cancelled = set.cancelled + ctx:call('ZCARD', 'set-away:' .. set.id)
  sets.put(ctx, set)
  ctx:call('UNLINK', 'set-away:' .. set.id)
  ctx:call('ZADD', 'cancelled-sets', int(ctx.now), set.id)
  schedule.set(ctx, schedule.SET_CANCEL .. set.id, ctx.now)
  set_life.rest_if_done(ctx, set)
end

-- Cancels the next members, the newest first, since the oldest have mostly ended. One that a worker has is cancelled
-- by that worker, or when it comes back.
function set_life.step_cancel(ctx, set)
  local jobs, life, key = require('room.jobs'), require('room.life'), 'set-members:' .. set.id
  local ids, cancels, taken = ctx:call('LRANGE', key, int(-IDS_PER_STEP), '-1'), 0, 0
  while taken < #ids and cancels < CANCELS_PER_STEP do
    local job = jobs.get(ctx, ids[#ids - taken])
    if job and not job.is_claimed and life.follow_set_cancel(ctx, job) then cancels = cancels + 1 end
    taken = taken + 1
  end
  if taken == 0 then return end
  ctx:call('LTRIM', key, '0', int(-taken - 1))
  -- On a test's clock, jobs take no time.
  schedule.set(ctx, schedule.SET_CANCEL .. set.id, ctx.now + (ctx.is_clock_set and 0 or BETWEEN_STEPS))
end

-- Any script may finish a set, but only a worker reports it.
function set_life.step_finish(ctx, set)
  ctx.finished_sets = ctx.finished_sets or {}
  table.insert(ctx.finished_sets, sets.progress(ctx, set))
end

return set_life
