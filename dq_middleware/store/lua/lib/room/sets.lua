-- Reads and writes job sets. A set is the hash `set:ID`, and `set-name:NAME` has the id of the latest with that name.
--
--   name           percent-encoded
--   total          how many members it has had. `completed`, `skipped`, `failed` and `cancelled` count their ends.
--   open_until     while its `with` block runs, when the sender must next show that it is alive. `span` is the time
--                  that it gets for that, and `is_in_doubt` says that it has missed one.
--   opened_at, cancelled_at, finished_at, is_abandoned
--   kept_for       how long it stays once it is at rest, and `kept_until` is that time
--   older_at, older_ended, newer_at, newer_ended  how many members had ended at two times, for the estimate
--   on_finish_id, on_finish_route, on_finish      until that message enters the waiting room
--
-- A member that has not ended is a job with `set`, or is listed in `set-away:ID` while the broker has it.
-- `set-members:ID` lists the ids that a cancel must look at, and `set-failed:ID` has the members that have failed.
local bulk = require('call.bulk')
local units = require('call.units')

local sets = {}

local int = units.int
local NUMBERS = {
  'total', 'completed', 'skipped', 'failed', 'cancelled', 'open_until', 'span', 'is_in_doubt', 'opened_at',
  'cancelled_at', 'finished_at', 'is_abandoned', 'kept_for', 'kept_until', 'older_at', 'older_ended', 'newer_at',
  'newer_ended',
}
-- The estimate goes by a stretch that is at least this long, and has seen this many members end.
local SHORTEST_SAMPLE, SMALLEST_SAMPLE = 180 * units.SECOND, 20

local function cache_of(ctx)
  ctx.sets = ctx.sets or {loaded = {}, changed = {}}
  return ctx.sets
end

local function read(ctx, id)
  local values = ctx:call('HMGET', 'set:' .. id, 'name', unpack(NUMBERS))
  if not values[1] then return false end
  local set = {id = id, name = values[1], joined = {}}
  for index, field in ipairs(NUMBERS) do set[field] = tonumber(values[index + 1]) or 0 end
  return (set.kept_until == 0 or set.kept_until > ctx.now) and set
end

-- Returns false for a set that Redis does not have.
function sets.get(ctx, id)
  local loaded = cache_of(ctx).loaded
  if loaded[id] == nil then loaded[id] = read(ctx, id) end
  return loaded[id]
end

-- With an empty id, it goes by the name.
function sets.find(ctx, id, name)
  id = id ~= '' and id or ctx:call('GET', 'set-name:' .. name)
  return id and sets.get(ctx, id)
end

function sets.put(ctx, set)
  cache_of(ctx).changed[set.id] = set
end

function sets.new(ctx, id, name)
  local set = {id = id, name = name, joined = {}}
  for _, field in ipairs(NUMBERS) do set[field] = 0 end
  cache_of(ctx).loaded[id] = set
  ctx:call('HSET', 'set:' .. id, 'name', name)
  ctx:call('SET', 'set-name:' .. name, id)
  return set
end

local function ended(set)
  return set.completed + set.skipped + set.failed + set.cancelled
end

function sets.pending(set)
  return set.total - ended(set)
end

-- `how` is as in membership.lua. A retried dead letter may add members although its set has finished.
function sets.takes_members(set, how)
  return set.finished_at == 0 or (how ~= 'new' and set.kept_until == 0)
end

function sets.add_member(ctx, set, id)
  set.total, set.joined[#set.joined + 1] = set.total + 1, id
  sets.put(ctx, set)
end

-- `count` is `completed`, `skipped`, `failed` or `cancelled`.
function sets.count_end(ctx, set, count)
  set[count] = set[count] + 1
  if set.older_at == 0 or set.older_at == ctx.now then
    set.older_at, set.older_ended, set.newer_at, set.newer_ended = ctx.now, ended(set), ctx.now, ended(set)
  elseif ctx.now - set.newer_at >= SHORTEST_SAMPLE and ended(set) - set.newer_ended >= SMALLEST_SAMPLE then
    set.older_at, set.older_ended, set.newer_at, set.newer_ended = set.newer_at, set.newer_ended, ctx.now, ended(set)
  end
  sets.put(ctx, set)
end

local function seconds_left(ctx, set)
  local pending, lately_ended = sets.pending(set), ended(set) - set.older_ended
  if pending <= 0 then return set.finished_at > 0 and 0 or nil end
  if lately_ended <= 0 or set.older_at == 0 then return nil end
  return pending / lately_ended * math.max(0, ctx.now - set.older_at) / units.SECOND
end

-- Returns a JobSetProgress.
function sets.progress(ctx, set)
  return {
    name = set.name, total = set.total, pending = sets.pending(set), completed = set.completed, skipped = set.skipped,
    failed = set.failed, cancelled = set.cancelled, is_finished = set.finished_at > 0,
    is_cancelled = set.cancelled_at > 0, is_abandoned = set.is_abandoned == 1, is_open = set.open_until > 0,
    seconds_left = seconds_left(ctx, set), age = math.max(0, ctx.now - set.opened_at) / units.SECOND,
    seconds_taken = set.finished_at > 0 and math.max(0, set.finished_at - set.opened_at) / units.SECOND or nil,
  }
end

function sets.write(ctx)
  for id, set in pairs(ctx.sets.changed) do
    local values = {}
    for index, field in ipairs(NUMBERS) do values[2 * index - 1], values[2 * index] = field, int(set[field]) end
    ctx:call('HSET', 'set:' .. id, unpack(values))
    bulk.call(ctx, 'RPUSH', 'set-members:' .. id, set.joined)
    set.joined = {}
  end
  ctx.sets.changed = {}
end

return sets
