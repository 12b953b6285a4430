-- When pauses and outages have held jobs up. Such jobs take turns where they would be skipped, and the time of a pause
-- does not count towards max_wait.
--
-- The hold-ups are when each pause (by its control's field) and the last `outage` ended. The pause times are
-- `BEGAN-ENDED ...` by field, the oldest first. Their field `*` has the lengths of the patterns among them, since the
-- controls forget one that is lifted.
local ids = require('call.ids')
local lookup = require('controls.lookup')
local units = require('call.units')

local hold_ups = {}

local max, int = math.max, units.int
local KEPT_FOR = 90 * units.DAY
-- Beyond this, the two oldest pauses count as one, with the time between them.
local MOST_PAUSE_TIMES = 50

function hold_ups.record(ctx, cause, ends)
  local old = ctx:call('ZRANGEBYSCORE', 'hold-ups', '-inf', int(ctx.now - KEPT_FOR), 'LIMIT', '0', '100')
  if old[1] then
    ctx:call('ZREM', 'hold-ups', unpack(old))
    ctx:call('HDEL', 'pause-times', unpack(old))
  end
  ctx:call('ZADD', 'hold-ups', int(ends), cause)
  ctx:call('PEXPIRE', 'hold-ups', ctx:ttl(KEPT_FOR))
end

local function add_pause_times(times, text)
  for began, ended in string.gmatch(text or '', '(%d+)%-(%d+)') do
    times[#times + 1] = {began = tonumber(began), ended = tonumber(ended)}
  end
  return times
end

-- Records that the pause lasts from now until `ends`. If one is in force, that is its new end.
function hold_ups.record_pause(ctx, field, ends, pattern_length)
  hold_ups.record(ctx, field, ends < units.NEVER and ends or ctx.now)
  local times, texts = add_pause_times({}, ctx:call('HGET', 'pause-times', field)), {}
  if not times[1] or times[#times].ended < ctx.now then times[#times + 1] = {began = ctx.now} end
  times[#times].ended = ends
  if #times > MOST_PAUSE_TIMES then
    local oldest = table.remove(times, 1)
    times[1].began = oldest.began
  end
  for index, time in ipairs(times) do texts[index] = string.format('%d-%d', time.began, time.ended) end
  ctx:call('HSET', 'pause-times', field, table.concat(texts, ' '))
  local lengths = ctx:call('HGET', 'pause-times', '*') or ' '
  if pattern_length and not ids.is_listed(lengths, pattern_length) then
    ctx:call('HSET', 'pause-times', '*', lengths .. pattern_length .. ' ')
  end
  ctx:call('PEXPIRE', 'pause-times', ctx:ttl(KEPT_FOR))
end

-- The fields of the pauses that would apply to the job, whether or not they are in force.
local function pause_fields(ctx, job)
  local fields = {'actor:' .. ids.actor_of(job.route), 'tenant:' .. job.tenant}
  local lengths = (ctx.pattern_lengths or '') .. (ctx:call('HGET', 'pause-times', '*') or '')
  for _, guard in ipairs(job.guards) do
    for _, name in ipairs(lookup.names_for(guard.key, lengths)) do fields[#fields + 1] = 'pause:' .. name end
  end
  return fields
end

-- Whether a pause or an outage has held the job up since that time.
function hold_ups.has_any_since(ctx, job, since)
  for _, ended in ipairs(ctx:call('ZMSCORE', 'hold-ups', 'outage', unpack(pause_fields(ctx, job)))) do
    if (tonumber(ended) or 0) >= since then return true end
  end
  return false
end

function hold_ups.is_held_up(ctx, job)
  if require('room.marks').has(job, require('constants.Mark').PILED_UP) then return true end
  return hold_ups.has_any_since(ctx, job, job.is_new and job.place or job.since)
end

function hold_ups.last_outage(ctx)
  return tonumber(ctx:call('ZSCORE', 'hold-ups', 'outage')) or 0
end

-- For how long the job has been paused since that time. Pauses that overlap count once.
function hold_ups.time_paused(ctx, job, since)
  local times, total = {}, 0
  for _, text in ipairs(ctx:call('HMGET', 'pause-times', unpack(pause_fields(ctx, job)))) do
    add_pause_times(times, text)
  end
  table.sort(times, function(one, other) return one.began < other.began end)
  for _, time in ipairs(times) do
    local ended = math.min(time.ended, ctx.now)
    total, since = total + max(0, ended - max(time.began, since)), max(since, ended)
  end
  return total
end

return hold_ups
