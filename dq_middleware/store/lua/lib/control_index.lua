-- Lists and counts controls. A few are read whole, since the first release sets them without an index.
-- It sets no more than MOST_UNINDEXED, and past that number the index is kept.
--
-- room:control-fields     sorted set, in the order of the fields
-- room:control-ends:KIND  sorted set of the fields that begin with KIND, by when each ends

local MOST_UNINDEXED = 250
local CONTROL_KINDS = {'actor', 'tenant', 'pause', 'max'}
local CONTROL_FIELDS = ROOM .. 'control-fields'
local has_index, all_fields

local function ends_key(field)
  return ROOM .. 'control-ends:' .. match(field, '^[^:]*')
end

local function is_indexed()
  if has_index == nil then has_index = call('EXISTS', CONTROL_FIELDS) == 1 end
  return has_index
end

-- Up to `count` fields that begin with `prefix` and come after `after`, in their order. Some may have ended.
local function control_fields(prefix, after, count)
  if is_indexed() then
    local from = after > prefix and '(' .. after or '[' .. prefix
    return call('ZRANGEBYLEX', CONTROL_FIELDS, from, '(' .. prefix .. '\127', 'LIMIT', '0', int(count))
  end
  all_fields = all_fields or call('HKEYS', CONTROLS)
  local fields = {}
  for _, field in ipairs(all_fields) do
    if string.sub(field, 1, #prefix) == prefix and field > after then fields[#fields + 1] = field end
  end
  table.sort(fields)
  return {unpack(fields, 1, min(count, #fields))}
end

local function count_controls(kind)
  if is_indexed() then return call('ZCOUNT', ends_key(kind), '(' .. int(now), '+inf') end
  local count = 0
  for _, field in ipairs(control_fields(kind .. ':', '', MOST_UNINDEXED)) do
    if control(field) then count = count + 1 end
  end
  return count
end

-- When each pause ends, as text, by the actor's id.
local function paused_actors()
  local paused = {}
  if is_indexed() then
    local found = call('ZRANGEBYSCORE', ends_key('actor'), '(' .. int(now), '+inf', 'WITHSCORES')
    for index = 1, #found, 2 do paused[string.sub(found[index], 7)] = int(tonumber(found[index + 1])) end
    return paused
  end
  for _, field in ipairs(control_fields('actor:', '', NEVER)) do
    local ends = control(field)
    paused[string.sub(field, 7)] = ends and int(ends)
  end
  return paused
end
