-- When pauses were in force, so that this time does not count towards a job's max_wait.
--
-- room:pause-times  hash of `FIELD -> BEGAN-ENDED ...`, by the control's field, the oldest first. The field `*` has the
--                   lengths of the patterns among them, since room:patterns forgets one that is lifted.

local PAUSE_TIMES = PREFIX .. Key.ROOM .. 'pause-times'
-- Beyond this, the two oldest pauses count as one, with the time between them.
local MOST_PAUSE_TIMES = 50

local function add_pause_times(times, text)
  for began, ended in string.gmatch(text or '', '(%d+)%-(%d+)') do
    times[#times + 1] = {tonumber(began), tonumber(ended)}
  end
  return times
end

-- Records that the pause lasts from now until `ends`. If one is in force, that is its new end.
-- A pattern has a `length`.
local function record_pause_time(field, ends, length)
  local times, texts = add_pause_times({}, call('HGET', PAUSE_TIMES, field)), {}
  if not times[1] or times[#times][2] < now then times[#times + 1] = {now} end
  times[#times][2] = ends
  if #times > MOST_PAUSE_TIMES then times[1][1] = table.remove(times, 1)[1] end
  for index, time in ipairs(times) do texts[index] = format('%d-%d', time[1], time[2]) end
  call('HSET', PAUSE_TIMES, field, table.concat(texts, ' '))
  local lengths = call('HGET', PAUSE_TIMES, '*') or ' '
  if length and not string.find(lengths, ' ' .. length .. ' ', 1, true) then
    call('HSET', PAUSE_TIMES, '*', lengths .. length .. ' ')
  end
  call('PEXPIRE', PAUSE_TIMES, ttl(90 * DAY))
end

-- The fields of the pauses that would apply to the job, whether or not they are in force.
local function pause_fields(job)
  local fields = {'actor:' .. actor_of(job.route), 'tenant:' .. job.tenant}
  local lengths = (pattern_lengths or '') .. (call('HGET', PAUSE_TIMES, '*') or '')
  for _, guard in ipairs(job.guards) do
    for _, name in ipairs(names_for(guard.key, lengths)) do fields[#fields + 1] = 'pause:' .. name end
  end
  return fields
end

-- For how long the job has been paused since that time. Pauses that overlap count once.
local function time_paused(job, since)
  local times, total = {}, 0
  for _, text in ipairs(call('HMGET', PAUSE_TIMES, unpack(pause_fields(job)))) do add_pause_times(times, text) end
  table.sort(times, function(one, other) return one[1] < other[1] end)
  for _, time in ipairs(times) do
    local ended = min(time[2], now)
    total, since = total + max(0, ended - max(time[1], since)), max(since, ended)
  end
  return total
end
