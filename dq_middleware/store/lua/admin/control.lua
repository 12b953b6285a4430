-- Sets or lifts one control (controls.lua), and has workers look again at the jobs that it concerns.
--
--arg field         text
--arg lifts         flag
--arg span          duration  how long it lasts, if it has an end
--arg by            text      who sets it
--arg max           number    for a limit
--arg max_controls  number    the most that there may be
--
-- Returns `changed`, `absent` if there was none to lift, or `crowded`.

--include base
--include room
--include operators

local field = args.field

-- Drops the controls that have ended. Returns how many others are left, and when the last of them ends.
local function others()
  local count, latest, stored_controls = 0, now, call('HGETALL', CONTROLS)
  for index = 1, #stored_controls, 2 do
    local ends = read_control(stored_controls[index], stored_controls[index + 1])
    if ends <= now then
      call('HDEL', CONTROLS, stored_controls[index])
    elseif stored_controls[index] ~= field then
      count, latest = count + 1, max(latest, ends)
    end
  end
  return count, latest
end

local function tell_workers()
  local kind, subject = match(field, '^(%l+):(%S+)')
  if kind ~= 'actor' then return notify_key(subject) end
  local routes = call('ZRANGE', PREFIX .. 'routes', '0', '-1')
  for _, route in ipairs(call('HKEYS', ROOM .. 'waiting')) do routes[#routes + 1] = route end
  for _, route in ipairs(routes) do
    if actor_of(route) == subject then notify_workers(route, now) end
  end
end

local function set_or_lift()
  allow_writes_when_full()
  local count, latest = others()
  local ends = args.lifts and now or args.span and now + args.span or NEVER
  if args.lifts then
    if call('HDEL', CONTROLS, field) == 0 then return 'absent' end
  elseif count >= args.max_controls then
    return 'crowded'
  else
    call('HSET', CONTROLS, field, cjson.encode({['until'] = int(ends), by = args.by, max = args.max}))
    latest = max(latest, ends)
  end
  if not match(field, '^max:') then record_hold_up(field, ends < NEVER and ends or now) end
  call('PEXPIRE', CONTROLS, ttl(min(latest - now, 3650 * DAY)))
  tell_workers()
  write_room()
  return 'changed'
end

return earlier_reply() or with_receipt(set_or_lift())
