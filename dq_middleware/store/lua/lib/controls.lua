-- What operators have set: one hash of `field -> {"until": time as text, "max": number, "by": text}`.
-- Fields are `actor:ACTOR_ID` and `pause:KEY` for pauses,
-- and `max:KEY`, `max:KEY WINDOW` and `max:KEY slots` for limits.

local CONTROLS = PREFIX .. 'controls'
local has_controls

-- Returns when the control ends, and its `max`. One that cannot be read has ended.
local function read_control(field, text)
  local is_json, record = pcall(cjson.decode, text)
  local ends = is_json and type(record) == 'table' and tonumber(record['until'])
  if ends and (type(record.max) == 'number' or not match(field, '^max:')) then return ends, record.max end
  set_aside('controls', field, text)
  call('HDEL', CONTROLS, field)
  return 0
end

-- Returns when the control ends and its `max`, or nothing if it is not in force.
local function control(field)
  if has_controls == nil then has_controls = call('EXISTS', CONTROLS) == 1 end
  local record = has_controls and call('HGET', CONTROLS, field)
  if not record then return nil end
  local ends, limit = read_control(field, record)
  if ends > now then return ends, limit end
end

local function changed_max(key, which)
  if has_controls == false then return nil end
  local ends, limit = control('max:' .. key .. ' ' .. which)
  if ends then return ends, limit end
  return control('max:' .. key)
end

-- A route is a queue's id (4 characters) and then an actor's (6).
local function actor_of(route)
  return string.sub(route, 5)
end
