-- What operators have set.
--
-- controls       hash of `field -> {"until": time as text, "max": number, "by": text, "reason": text}`.
--                Fields are `actor:ACTOR_ID`, `tenant:TENANT` and `pause:KEY` for pauses, and `max:KEY`,
--                `max:KEY WINDOW` and `max:KEY slots` for limits. A KEY that ends in `*` is a pattern.
-- room:patterns  the lengths of the patterns without their `*`, longest first. base.lua reads it.

local CONTROLS = PREFIX .. 'controls'
local has_controls
-- What this call has read, by field: false, or when the control ends and its max.
local known_controls = {}

-- Returns when the control ends, and its `max`. One that cannot be read has ended.
local function read_control(field, text)
  local is_json, record = pcall(cjson.decode, text)
  local ends = is_json and type(record) == 'table' and tonumber(record['until'])
  if ends and (type(record.max) == 'number' or not match(field, '^max:')) then return ends, record.max end
  set_aside('controls', field, text)
  if not IS_READ_ONLY then call('HDEL', CONTROLS, field) end
  return 0
end

local function any_controls()
  if has_controls == nil then has_controls = call('EXISTS', CONTROLS) == 1 end
  return has_controls
end

-- Returns when the control ends and its `max`, or nothing if it is not in force.
local function control(field)
  if not any_controls() then return nil end
  if known_controls[field] == nil then
    local text = call('HGET', CONTROLS, field)
    known_controls[field] = text and {read_control(field, text)}
  end
  local known = known_controls[field]
  if known and known[1] > now then return known[1], known[2] end
end

-- The key, and then the patterns that could match it, from the longest on.
local function names_for(key, lengths)
  local names = {key}
  for length in string.gmatch(lengths or pattern_lengths or '', '%d+') do
    if #key >= tonumber(length) then names[#names + 1] = string.sub(key, 1, tonumber(length)) .. '*' end
  end
  return names
end

-- `which` is a window, or `slots`.
local function changed_max(key, which)
  if has_controls == false then return nil end
  for _, name in ipairs(names_for(key)) do
    local ends, limit = control('max:' .. name .. ' ' .. which)
    if not ends then ends, limit = control('max:' .. name) end
    if ends then return ends, limit end
  end
end

-- A route is a queue's id (4 characters) and then an actor's (6).
local function actor_of(route)
  return string.sub(route, 5)
end

-- This and the next two return when the pause ends, or nothing.
local function key_pause(key)
  if has_controls == false then return nil end
  local latest
  for _, name in ipairs(names_for(key)) do
    local ends = control('pause:' .. name)
    latest = ends and max(ends, latest or 0) or latest
  end
  return latest
end

local function actor_pause(route)
  return has_controls ~= false and control('actor:' .. actor_of(route)) or nil
end

local function tenant_pause(tenant)
  return has_controls ~= false and tenant and tenant ~= '*' and control('tenant:' .. tenant) or nil
end

local function is_paused(job)
  if not any_controls() then return false end
  for _, guard in ipairs(job.guards) do
    if key_pause(guard.key) then return true end
  end
  return (actor_pause(job.route) or tenant_pause(job.tenant)) ~= nil
end
