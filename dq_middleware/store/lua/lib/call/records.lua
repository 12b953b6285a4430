-- Hashes of records. A call reads each record once, and writes those that it has changed as it ends.
--
-- A schema has the hash's `name`, its `fields`, and may have `describe`, which adds what follows from them.
-- A record is stored as a JSON list of its fields. JSON keeps 14 digits, so a time that must be exact is text.
local bulk = require('call.bulk')

local records = {}

function records.encode(schema, record)
  local values, count = {}, 1
  for index, field in ipairs(schema.fields) do
    values[index] = record[field] or false
    if values[index] then count = index end
  end
  for index = #values, count + 1, -1 do values[index] = nil end
  return cjson.encode(values)
end

-- Returns nothing if the text is damaged.
function records.decode(schema, id, text)
  local is_json, values = pcall(cjson.decode, text)
  if not is_json or type(values) ~= 'table' or values[1] == nil then return nil end
  local record, fields = {id = id}, schema.fields
  for index = 1, math.min(#values, #fields) do record[fields[index]] = values[index] or nil end
  if schema.describe then return schema.describe(record) end
  return record
end

-- By id, the records that are `loaded`, with false for none, and those that have `changed`.
function records.cache(ctx, schema)
  local cache = ctx[schema]
  if not cache then
    cache = {loaded = {}, changed = {}}
    ctx[schema] = cache
  end
  return cache
end

local function load(ctx, schema, cache, id, text)
  local record = text and records.decode(schema, id, text) or false
  if text and not record then
    require('call.damage').set_aside(ctx, schema.name, id, text)
    cache.changed[id] = true
  end
  cache.loaded[id] = record
  return record
end

function records.get(ctx, schema, id)
  local cache = ctx[schema] or records.cache(ctx, schema)
  local record = cache.loaded[id]
  if record ~= nil then return record end
  return not cache.is_whole and load(ctx, schema, cache, id, ctx:call('HGET', schema.name, id))
end

function records.prefetch(ctx, schema, ids)
  local cache, missing = records.cache(ctx, schema), {}
  for _, id in ipairs(ids) do
    if cache.loaded[id] == nil then missing[#missing + 1] = id end
  end
  for index, text in ipairs(bulk.call(ctx, 'HMGET', schema.name, missing)) do
    load(ctx, schema, cache, missing[index], text)
  end
end

-- For a hash that is small.
function records.get_all(ctx, schema)
  local cache = ctx[schema] or records.cache(ctx, schema)
  if not cache.is_whole then
    local stored = ctx:call('HGETALL', schema.name)
    for index = 1, #stored, 2 do
      if cache.loaded[stored[index]] == nil then load(ctx, schema, cache, stored[index], stored[index + 1]) end
    end
    cache.is_whole = true
  end
  return cache.loaded
end

function records.put(ctx, schema, record)
  local cache = ctx[schema] or records.cache(ctx, schema)
  cache.loaded[record.id], cache.changed[record.id] = record, true
end

function records.delete(ctx, schema, id)
  local cache = records.cache(ctx, schema)
  cache.loaded[id], cache.changed[id] = false, true
end

function records.write(ctx, schema, encode)
  local cache = ctx[schema]
  if not (cache and next(cache.changed)) then return end
  local kept, gone = {}, {}
  for id in pairs(cache.changed) do
    local record = cache.loaded[id]
    if record then
      kept[#kept + 1] = id
      kept[#kept + 1] = encode and encode(record) or records.encode(schema, record)
    else
      gone[#gone + 1] = id
    end
  end
  bulk.call(ctx, 'HSET', schema.name, kept)
  bulk.call(ctx, 'HDEL', schema.name, gone)
end

return records
