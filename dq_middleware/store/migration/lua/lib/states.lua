-- Moves the keys that keep their meaning in the new format: the states of guards, and the logs.
-- If two spellings of a key have become one, their states are merged.
local bulk = require('call.bulk')
local old = require('migration.old')
local units = require('call.units')

local states = {}

local int = units.int

local function add_buckets(buckets, texts)
  local tail = {}
  for number in string.gmatch(texts[#texts], '%d+') do tail[#tail + 1] = tonumber(number) end
  local after = tail[4]
  for index = #texts, 1, -1 do
    local last, before = texts[index]:match('^(%d+) (%d+)')
    if not (last and after) then break end
    buckets[#buckets + 1], after = {last = tonumber(last), cost = after - before}, tonumber(before)
  end
  return tail
end

local function merge_rate_logs(ctx, name, texts)
  local buckets, merged, total = {}, {}, 0
  local own, other = add_buckets(buckets, ctx:call('LRANGE', name, '0', '-1')), add_buckets(buckets, texts)
  table.sort(buckets, function(one, another) return one.last < another.last end)
  for index, bucket in ipairs(buckets) do
    merged[index], total = string.format('%d %d', bucket.last, total), total + bucket.cost
  end
  local last = buckets[#buckets]
  if not last then return end
  merged[#merged] = require('guards.rate_log').encode_tail({
    last = last.last, before = total - last.cost, opened = last.last, total = total, base = 0, closed = #merged - 1,
    paced = math.max(own[7] or 0, other[7] or 0), credit = 0, max = other[#other],
  })
  ctx:call('DEL', name)
  bulk.call(ctx, 'RPUSH', name, merged)
end

local function copy(ctx, from, name)
  local kind, lifetime, own_lifetime = old.type_of(from), redis.call('PTTL', from), ctx:call('PTTL', name)
  if kind == 'string' and lifetime > own_lifetime then
    ctx:call('SET', name, redis.call('GET', from))
  elseif kind == 'list' and own_lifetime ~= -2 then
    merge_rate_logs(ctx, name, redis.call('LRANGE', from, '0', '-1'))
  elseif kind == 'list' then
    bulk.call(ctx, 'RPUSH', name, redis.call('LRANGE', from, '0', '-1'))
  elseif kind == 'hash' then
    local fields = redis.call('HGETALL', from)
    for index = 1, #fields, 2 do ctx:call('HSETNX', name, fields[index], fields[index + 1]) end
  elseif kind == 'zset' then
    local members = redis.call('ZRANGE', from, '0', '-1', 'WITHSCORES')
    for index = 1, #members, 2 do ctx:call('ZADD', name, 'GT', members[index + 1], members[index]) end
  end
  if math.max(lifetime, own_lifetime) > 0 then ctx:call('PEXPIRE', name, int(math.max(lifetime, own_lifetime))) end
end

-- A credit of 0 was left out of the last bucket.
local function complete_rate_log(ctx, name)
  local start, most = string.match(ctx:call('LINDEX', name, '-1') or '', '^(%d+ %d+ %d+ %d+ %d+ %d+ %d+) (%d+)$')
  if start then ctx:call('LSET', name, '-1', start .. ' 0 ' .. most) end
end

-- Only the last failure had a time, and all of them counted until that one had decayed.
local function list_failures(ctx, name, key)
  local failures, ends, most = string.match(ctx:call('GET', name) or '', '^(%d+) (%d+) (%d+)$')
  if not failures or tonumber(ends) <= ctx.now then return end
  local expiry = require('call.expiry')
  if tonumber(failures) >= tonumber(most) then
    ctx:call('ZADD', 'tripped', ends, key)
    return expiry.extend(ctx, 'tripped', ends - ctx.now)
  end
  for number = 1, tonumber(failures) do ctx:call('ZADD', 'failures:' .. key, ends, int(number)) end
  expiry.extend(ctx, 'failures:' .. key, ends - ctx.now)
end

local function adapt(ctx, name)
  if name:find('^r%d+:') then complete_rate_log(ctx, name) end
  if name:find('^t:') then list_failures(ctx, name, name:sub(3)) end
end

function states.move(ctx, old_name, names)
  local from = old.key(ctx, old_name)
  local lifetime = redis.call('PTTL', from)
  if lifetime == -2 then return end
  for index, name in ipairs(names) do
    -- An ACL may forbid RENAME, and UNLINK too.
    local may_rename = index == #names and ctx:call('EXISTS', name) == 0
    if not may_rename or redis.pcall('RENAME', from, ctx.prefix .. name).err then copy(ctx, from, name) end
    adapt(ctx, name)
  end
  if type(redis.pcall('UNLINK', from)) == 'table' then redis.call('DEL', from) end
  -- Messages carry their Deduplicate key in its old spelling.
  if old_name:find('^u:') and names[1] and names[1] ~= old_name then
    ctx:call('SET', old_name, 'renamed ' .. names[1]:sub(3), 'PX', int(math.max(1, lifetime)))
  end
end

return states
