-- Counts must equal what is there. A count is left unchecked while what it counts is too much to read in one call.
local bulk = require('call.bulk')
local cohorts = require('room.cohorts')
local counts = require('room.counts')
local jobs = require('room.jobs')
local records = require('call.records')
local tenants = require('room.tenants')
local int = require('call.units').int

local of_counts = {}

local MOST_READ = 1000

-- Returns nothing if there are too many.
local function claimed_jobs(ctx)
  if ctx.claimed_jobs == nil and ctx:call('ZCARD', 'claims') <= MOST_READ then
    local ids = ctx:call('ZRANGE', 'claims', '0', '-1')
    jobs.prefetch(ctx, ids)
    ctx.claimed_jobs = {}
    for _, id in ipairs(ids) do ctx.claimed_jobs[#ctx.claimed_jobs + 1] = jobs.get(ctx, id) or nil end
  end
  return ctx.claimed_jobs
end

-- Counts the unclaimed jobs under a prefix of the index, as `waiting` or `delayed`. Returns nothing for too many.
local function tally(ctx, prefix, total)
  local members, claimed = bulk.members_with(ctx, 'index', prefix, MOST_READ + 1), claimed_jobs(ctx)
  if members[MOST_READ + 1] or not claimed then return nil end
  local is_counted = {}
  for _, member in ipairs(members) do
    local _, _, kind, id = counts.decode_index_member(member)
    local job = kind == counts.JOB and jobs.get(ctx, id)
    local name = job and counts.entry_for(job).count
    if name then total[name] = total[name] + 1 end
    if kind == counts.COHORT then
      total.waiting, is_counted[id] = total.waiting + bulk.count_with(ctx, 'queued', id), true
    end
  end
  for _, job in ipairs(claimed) do
    if is_counted[job.cohort or ''] then total.waiting = total.waiting - 1 end
  end
  return total
end

-- The number of the route's waiting jobs by their field in `age-counts`. Returns nothing for too many.
local function count_by_age(ctx, route)
  if counts.waiting(ctx, route) > MOST_READ then return nil end
  local by_age = {}
  for _, member in ipairs(bulk.members_with(ctx, 'index', route, 2 * MOST_READ)) do
    local _, _, kind, id = counts.decode_index_member(member)
    for _, each in ipairs(kind == counts.COHORT and bulk.members_with(ctx, 'queued', id, 2 * MOST_READ) or {member}) do
      local job = jobs.get(ctx, kind == counts.COHORT and cohorts.decode_member(each) or id or '')
      local field = job and counts.entry_for(job).count == 'waiting' and counts.age_field(route, job.since)
      if field then by_age[field] = (by_age[field] or 0) + 1 end
    end
  end
  return by_age
end

local function set_count(ctx, key, field, count)
  if count > 0 then ctx:call('HSET', key, field, int(count)) else ctx:call('HDEL', key, field) end
end

local function differs(stored, count)
  return string.format('is %s, but there are %d', tostring(stored):gsub('[^ -~]', '?'), count)
end

function of_counts.route(ctx, route)
  local total = tally(ctx, route .. ' ', {waiting = 0, delayed = 0})
  for name, count in pairs(total or {}) do
    local stored = ctx:call('HGET', name, route)
    if stored ~= (count > 0 and int(count)) then
      return name .. ' ' .. differs(stored or 0, count), function() set_count(ctx, name, route, count) end
    end
  end
end

function of_counts.age(ctx, field)
  local route = field:match('^%S*')
  ctx.by_age = ctx.by_age or {}
  ctx.by_age[route] = ctx.by_age[route] or count_by_age(ctx, route)
  local stored = ctx:call('HGET', 'age-counts', field)
  local count = ctx.by_age[route] and (ctx.by_age[route][field] or 0) or tonumber(stored) or 0
  local is_listed = ctx:call('ZSCORE', 'ages', field) ~= false
  if stored == (count > 0 and int(count)) and is_listed == (count > 0) then return nil end
  return is_listed and differs(stored or 0, count) or 'is not listed by its age', function()
    set_count(ctx, 'age-counts', field, count)
    bulk.write_scores(ctx, 'ages', {[field] = count > 0 and 0})
  end
end

local function routes(ctx)
  if not ctx.routes then
    ctx.routes = {}
    for _, name in ipairs({'waiting', 'delayed'}) do
      for _, route in ipairs(ctx:call('HKEYS', name)) do ctx.routes[route] = true end
    end
  end
  return ctx.routes
end

function of_counts.tenant(ctx, name)
  local tenant, total = records.get(ctx, tenants.SCHEMA, name), {waiting = 0, delayed = 0}
  if not tenant then return ctx:call('HEXISTS', 'tenants', name) == 1 and 'cannot be read' or nil end
  for route in pairs(routes(ctx)) do total = total and tally(ctx, route .. ' ' .. name .. ' ', total) end
  if not (total and claimed_jobs(ctx)) then return nil end
  local count, running, pending = total.waiting + total.delayed, 0, 0
  for _, job in ipairs(claimed_jobs(ctx)) do
    if job.tenant == name then
      count, running, pending = count + 1, running + math.min(1, job.estimate), pending + job.estimate
    end
  end
  if tenant.jobs == count and tenant.running == running then return nil end
  local problem = tenant.jobs ~= count and differs(tenant.jobs, count) or 'running ' .. differs(tenant.running, running)
  return problem, function()
    tenant.jobs, tenant.running, tenant.pending = count, running, pending
    tenants.put(ctx, tenant)
  end
end

function of_counts.window(ctx, window)
  if ctx:call('HLEN', 'lines') > MOST_READ then return nil end
  local count, stored = 0, ctx:call('HGET', 'windows', window)
  for _, id in ipairs(ctx:call('HKEYS', 'lines')) do
    if id:match('^%l+(%d+):') == window then count = count + 1 end
  end
  if stored and stored ~= int(count) then
    return differs(stored, count), function() set_count(ctx, 'windows', window, count) end
  end
end

return of_counts
