-- The counts and the index of the jobs in the waiting room. They follow from each job's record as it is written, so
-- no other code keeps them.
--
-- The index has `ROUTE TENANT cCOHORT_ID` for each cohort, and `ROUTE TENANT jJOB_ID` for each job that is in no
-- cohort and is not claimed.
local bulk = require('call.bulk')
local SECOND = require('call.units').SECOND
local State = require('constants.State')

local counts = {COHORT = 'c', JOB = 'j'}

local NO_TENANT = require('constants.Key').NO_TENANT

-- What a job adds to the counts. A claimed job counts only for its tenant.
function counts.entry_for(job)
  local count = not job.is_claimed and (job.state == State.DELAYED and 'delayed' or 'waiting')
  return {
    count = count, route = job.route, tenant = job.tenant, since = job.since, is_indexed = count and not job.cohort,
  }
end

function counts.age_field(route, time)
  return string.format('%s %010d', route, time / SECOND)
end

function counts.index_member(owner, kind, id)
  return owner.route .. ' ' .. owner.tenant .. ' ' .. kind .. id
end

-- Returns the route, the tenant, the kind and the id.
function counts.decode_index_member(member)
  return member:match('^(%S+) (%S+) ([cj])(%S+)$')
end

function counts.set_indexed(ctx, member, is_indexed)
  ctx.index_changes = ctx.index_changes or {}
  ctx.index_changes[member] = is_indexed and 0
end

local function change(ctx, name, field, amount)
  ctx.count_changes = ctx.count_changes or {}
  local changes = ctx.count_changes[name] or {}
  ctx.count_changes[name], changes[field] = changes, (changes[field] or 0) + amount
end

local function add(ctx, entry, amount)
  change(ctx, entry.count, entry.route, amount)
  if entry.count ~= 'waiting' then return end
  -- The jobs of one call have mostly come together.
  local second, last = entry.since - entry.since % SECOND, ctx.last_age
  if not (last and last.second == second and last.route == entry.route) then
    last = {second = second, route = entry.route, field = counts.age_field(entry.route, entry.since)}
    ctx.last_age = last
  end
  change(ctx, 'age-counts', last.field, amount)
end

-- `before` and `after` are the job's entries. A job that is new, or has gone, lacks one.
function counts.note(ctx, id, before, after)
  if before and before.count then add(ctx, before, -1) end
  if after and after.count then add(ctx, after, 1) end
  local old = before and before.is_indexed and counts.index_member(before, counts.JOB, id)
  local new = after and after.is_indexed and counts.index_member(after, counts.JOB, id)
  if old and old ~= new then counts.set_indexed(ctx, old, false) end
  if new and old ~= new then counts.set_indexed(ctx, new, true) end
  local was, is = before and before.tenant or NO_TENANT, after and after.tenant or NO_TENANT
  if was ~= is and was ~= NO_TENANT then require('room.tenants').count(ctx, was, -1) end
  if was ~= is and is ~= NO_TENANT then require('room.tenants').count(ctx, is, 1) end
end

-- Takes a few commands, however many fields have changed.
local function write_changes(ctx, name, changes)
  local fields, kept, gone, ages = {}, {}, {}, {}
  for field, amount in pairs(changes) do
    if amount ~= 0 then fields[#fields + 1] = field end
  end
  for index, stored in ipairs(bulk.call(ctx, 'HMGET', name, fields)) do
    local field = fields[index]
    local count = (tonumber(stored) or 0) + changes[field]
    if stored and not tonumber(stored) then require('call.damage').set_aside(ctx, name, field, stored) end
    if count < 0 then require('call.damage').request_repair(ctx) end
    if count > 0 then kept[#kept + 1], kept[#kept + 2] = field, string.format('%d', count) end
    if count <= 0 then gone[#gone + 1] = field end
    if count <= 0 or not stored then ages[field] = count > 0 and 0 end
  end
  bulk.call(ctx, 'HSET', name, kept)
  bulk.call(ctx, 'HDEL', name, gone)
  if name == 'age-counts' and next(ages) then bulk.write_scores(ctx, 'ages', ages) end
end

function counts.write(ctx)
  if ctx.index_changes then bulk.write_scores(ctx, 'index', ctx.index_changes) end
  for name, changes in pairs(ctx.count_changes or {}) do write_changes(ctx, name, changes) end
end

function counts.waiting(ctx, route)
  return tonumber(ctx:call('HGET', 'waiting', route)) or 0
end

-- How long the route's oldest waiting job has waited, counted from the start of its second.
function counts.oldest_seconds(ctx, route)
  local second = tonumber(string.match(bulk.members_with(ctx, 'ages', route, 1)[1] or '', '%d+$'))
  return second and math.max(0, ctx.now / SECOND - second) or 0
end

return counts
