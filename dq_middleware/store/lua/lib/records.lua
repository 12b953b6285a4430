-- The waiting room's hashes. A call reads each record once, and writes those that it has changed as it ends.
-- A record is a JSON list of its table's fields. JSON keeps 14 digits, so a time that must be exact is text.

local ROOM = PREFIX .. Key.ROOM

-- Lua cannot unpack more than 8,000 values. The number is even, so that pairs stay together.
local ARGUMENTS_PER_COMMAND = 4000

-- Runs a command on a list of arguments, if there are any. Returns the replies of a command that has one for each.
local function call_with(command, key, arguments)
  local replies
  for first = 1, #arguments, ARGUMENTS_PER_COMMAND do
    local reply = call(command, key, unpack(arguments, first, min(#arguments, first + ARGUMENTS_PER_COMMAND - 1)))
    if first == 1 then
      replies = reply
    elseif type(reply) == 'table' then
      for index, each in ipairs(reply) do replies[first + index - 1] = each end
    end
  end
  return replies
end

local function new_table(name, fields)
  return {name = name, fields = fields, loaded = {}, changed = {}}
end

local function decode_record(records, id, text)
  local is_json, values = pcall(cjson.decode, text)
  if not is_json or type(values) ~= 'table' then
    set_aside(Key.ROOM .. records.name, id, text)
    records.changed[id] = true
    return false
  end
  local record = {id = id}
  for index, field in ipairs(records.fields) do record[field] = values[index] or nil end
  return record
end

local function encode_record(record, fields)
  local values = {}
  for index, field in ipairs(fields) do values[index] = record[field] or false end
  return cjson.encode(values)
end

local function get_record(records, id)
  local record = records.loaded[id]
  if record == nil then
    local text = not records.is_whole and call('HGET', ROOM .. records.name, id)
    record = text and decode_record(records, id, text)
    records.loaded[id] = record
  end
  return record
end

local function prefetch_records(records, ids)
  local missing = {}
  for _, id in ipairs(ids) do
    if records.loaded[id] == nil then missing[#missing + 1] = id end
  end
  for index, text in ipairs(call_with('HMGET', ROOM .. records.name, missing) or {}) do
    records.loaded[missing[index]] = text and decode_record(records, missing[index], text)
  end
end

-- For a table that is small.
local function get_all_records(records)
  if not records.is_whole then
    local stored = call('HGETALL', ROOM .. records.name)
    for index = 1, #stored, 2 do
      local id = stored[index]
      if records.loaded[id] == nil then records.loaded[id] = decode_record(records, id, stored[index + 1]) end
    end
    records.is_whole = true
  end
  return records.loaded
end

local function put_record(records, record)
  records.loaded[record.id], records.changed[record.id] = record, true
end

local function delete_record(records, id)
  records.loaded[id], records.changed[id] = false, true
end

-- Returns whether it deleted any.
local function write_records(records, encode)
  if not next(records.changed) then return false end
  local kept, gone = {}, {}
  for id in pairs(records.changed) do
    local record = records.loaded[id]
    if record then
      kept[#kept + 1] = id
      kept[#kept + 1] = (encode or encode_record)(record, records.fields)
    else
      gone[#gone + 1] = id
    end
  end
  call_with('HSET', ROOM .. records.name, kept)
  call_with('HDEL', ROOM .. records.name, gone)
  return gone[1] ~= nil
end

-- Takes scores by member, where false removes it.
local function write_scores(key, scores, score_format)
  local kept, gone = {}, {}
  for member, score in pairs(scores) do
    if score then
      kept[#kept + 1] = format(score_format, score)
      kept[#kept + 1] = member
    else
      gone[#gone + 1] = member
    end
  end
  call_with('ZADD', key, kept)
  call_with('ZREM', key, gone)
end

-- For a sorted set that is in the order of its members.
local function members_with(key, prefix, count)
  return call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '\127', 'LIMIT', '0', count)
end

-- The second in which the route's oldest waiting job began to wait, in this room or the first release's.
local function oldest_second(route)
  local own = tonumber(string.sub(members_with(ROOM .. 'ages', route, '1')[1] or '', 11))
  return min(own or NEVER, tonumber(call('ZRANGE', PREFIX .. 'ages:' .. route, '0', '0')[1]) or NEVER)
end
