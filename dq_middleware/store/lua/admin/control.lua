-- Sets or lifts one control (controls.lua), and has workers look again at the jobs that it concerns.
--
--arg field   text
--arg lifts   flag
--arg span    duration  how long it lasts, if it has an end
--arg by      text      who sets it
--arg reason  text
--arg max     number    for a limit
--arg actor   text      the name of the actor to pause, which no worker may have had yet
--
-- Returns `absent` if there was none to lift. Else the number of the notice to workers, which is 0 for none.

--writes
--include base
--include room
--include operators
--include control_index
--include deploys
--include aliases
--include notices

local ENDED_A_CALL = 20
local field = args.field
local kind, subject = match(field, '^(%l+):(%S+)')

local function drop_control(name)
  if is_indexed() then
    call('ZREM', CONTROL_FIELDS, name)
    call('ZREM', ends_key(name), name)
  end
  return call('HDEL', CONTROLS, name) == 1
end

local function index_control(name, ends)
  call('ZADD', CONTROL_FIELDS, '0', name)
  call('ZADD', ends_key(name), int(ends), name)
end

local function pattern_length(name)
  local beginning = match(name, '^%l+:(%S*)%*')
  return beginning and #beginning
end

-- This and the next drop controls that have ended. They return when the last ends, and the lengths of patterns.
local function tidy_few()
  local stored, ends_by_field, count, latest, lengths = call('HGETALL', CONTROLS), {}, 0, now, {}
  for index = 1, #stored, 2 do
    local name, ends = stored[index], read_control(stored[index], stored[index + 1])
    if ends <= now then
      drop_control(name)
    else
      ends_by_field[name], count, latest = ends, count + 1, max(latest, ends)
      lengths[pattern_length(name) or -1] = true
    end
  end
  has_index = count > MOST_UNINDEXED
  for name, ends in pairs(has_index and ends_by_field or {}) do index_control(name, ends) end
  return latest, lengths
end

local function tidy_many()
  local latest, lengths = now, {[pattern_length(field) or -1] = true}
  for length in string.gmatch(pattern_lengths or '', '%d+') do lengths[tonumber(length)] = true end
  for _, each in ipairs(CONTROL_KINDS) do
    local ended = call('ZRANGEBYSCORE', ends_key(each), '-inf', int(now), 'LIMIT', '0', int(ENDED_A_CALL))
    for _, name in ipairs(ended) do drop_control(name) end
    latest = max(latest, tonumber(call('ZRANGE', ends_key(each), '-1', '-1', 'WITHSCORES')[2]) or now)
  end
  return latest, lengths
end

local function tidy()
  if is_indexed() and call('HLEN', CONTROLS) <= MOST_UNINDEXED then
    for _, each in ipairs(CONTROL_KINDS) do call('DEL', ends_key(each)) end
    has_index = call('DEL', CONTROL_FIELDS) < 0
  end
  local latest, lengths = (is_indexed() and tidy_many or tidy_few)()
  local lifetime, listed = ttl(min(latest - now, 3650 * DAY)), {}
  for length = Key.LONGEST_PATTERN, 0, -1 do listed[#listed + 1] = lengths[length] and length or nil end
  call('DEL', PATTERNS_KEY)
  if listed[1] then call('SET', PATTERNS_KEY, table.concat(listed, ' '), 'PX', lifetime) end
  call('PEXPIRE', CONTROLS, lifetime)
  if not is_indexed() then return end
  call('PEXPIRE', CONTROL_FIELDS, lifetime)
  for _, each in ipairs(CONTROL_KINDS) do call('PEXPIRE', ends_key(each), lifetime) end
end

local function tell_workers()
  if kind == 'tenant' then
    if get_line(field) then wake_line(get_line(field), now) end
  elseif pattern_length(field) then
    -- Any number of lines may match.
    start_sweep()
  elseif kind ~= 'actor' then
    notify_key(subject)
  else
    local routes = call('ZRANGE', PREFIX .. 'routes', '0', '-1')
    for _, route in ipairs(call('HKEYS', ROOM .. 'waiting')) do routes[#routes + 1] = route end
    for _, route in ipairs(routes) do
      if actor_of(route) == subject then notify_workers(route, now) end
    end
    return give_notice()
  end
end

local function set_or_lift()
  allow_writes_when_full()
  local ends = args.lifts and now or args.span and now + args.span or NEVER
  if args.lifts then
    local text = call('HGET', CONTROLS, field)
    if not text or read_control(field, text) <= now then return 'absent' end
    drop_control(field)
  else
    local reason = args.reason ~= '' and args.reason or nil
    call('HSET', CONTROLS, field, cjson.encode({['until'] = int(ends), by = args.by, max = args.max, reason = reason}))
    if is_indexed() then index_control(field, ends) end
  end
  if args.actor ~= '' then
    record_name(subject, args.actor)
    call('PEXPIRE', NAMES, ttl(90 * DAY))
  end
  if kind ~= 'max' then
    record_hold_up(field, ends < NEVER and ends or now)
    record_pause_time(field, ends, pattern_length(field))
  end
  tidy()
  local notice = tell_workers() or '0'
  write_room()
  return notice
end

return earlier_reply() or with_receipt(set_or_lift())
