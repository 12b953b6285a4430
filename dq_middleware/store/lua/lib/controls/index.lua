-- Sets, removes and counts controls, and keeps their indexes: the fields in their order, the fields of each kind by
-- when they end, and the number of patterns of each length.
local Key = require('constants.Key')
local units = require('call.units')

local index = {}

local int = units.int
local KINDS = {'actor', 'tenant', 'pause', 'max'}

function index.ends_key(field)
  return 'control-ends:' .. field:match('^[^:]*')
end

-- Returns nothing unless the field is for a pattern.
function index.pattern_length(field)
  local beginning = field:match('^%l+:(%S*)%*')
  return beginning and #beginning
end

local function count_pattern(ctx, field, change)
  local length = index.pattern_length(field)
  if length and ctx:call('HINCRBY', 'pattern-counts', int(length), int(change)) <= 0 then
    ctx:call('HDEL', 'pattern-counts', int(length))
  end
end

function index.put(ctx, field, ends, text)
  ctx:call('HSET', 'controls', field, text)
  ctx:call('ZADD', index.ends_key(field), int(ends), field)
  if ctx:call('ZADD', 'control-fields', '0', field) == 1 then count_pattern(ctx, field, 1) end
end

function index.remove(ctx, field)
  ctx:call('HDEL', 'controls', field)
  ctx:call('ZREM', index.ends_key(field), field)
  if ctx:call('ZREM', 'control-fields', field) == 1 then count_pattern(ctx, field, -1) end
end

local function pattern_lengths(ctx)
  local is_used, lengths = {}, {}
  for _, length in ipairs(ctx:call('HKEYS', 'pattern-counts')) do is_used[length] = true end
  for length = Key.LONGEST_PATTERN, 0, -1 do lengths[#lengths + 1] = is_used[int(length)] and length or nil end
  return table.concat(lengths, ' ')
end

-- Follows `put` and `remove`. It drops some controls that have ended, and has the keys last as long as the others.
function index.tidy(ctx)
  local keys, latest = {'controls', 'control-fields', 'pattern-counts'}, ctx.now
  for _, kind in ipairs(KINDS) do
    local key = index.ends_key(kind)
    for _, field in ipairs(ctx:call('ZRANGEBYSCORE', key, '-inf', int(ctx.now), 'LIMIT', '0', '20')) do
      index.remove(ctx, field)
    end
    keys[#keys + 1], latest = key, math.max(latest, tonumber(ctx:call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]) or 0)
  end
  local lifetime = ctx:ttl(math.min(latest - ctx.now, 3650 * units.DAY))
  for _, key in ipairs(keys) do ctx:call('PEXPIRE', key, lifetime) end
  ctx.pattern_lengths, ctx.controls = latest > ctx.now and pattern_lengths(ctx), nil
  if not ctx.pattern_lengths then return ctx:call('DEL', 'pattern-lengths') end
  ctx:call('SET', 'pattern-lengths', ctx.pattern_lengths, 'PX', lifetime)
end

function index.count(ctx, kind)
  return ctx:call('ZCOUNT', index.ends_key(kind), '(' .. int(ctx.now), '+inf')
end

-- When each pause ends, as text, by the actor's id.
function index.paused_actors(ctx)
  local paused = {}
  local found = ctx:call('ZRANGEBYSCORE', index.ends_key('actor'), '(' .. int(ctx.now), '+inf', 'WITHSCORES')
  for at = 1, #found, 2 do paused[found[at]:match(':(.*)')] = int(tonumber(found[at + 1])) end
  return paused
end

return index
