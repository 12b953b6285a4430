-- Counts the jobs that start before a waiting job, if no more come.
--
-- A count is a range: the `fewest` and the `most`, which is missing if it is not known. `fewest_costs` and `most_costs`
-- are the same jobs in units of the job's own cost. Each cohort's jobs are taken to cost what its first one does. If
-- the costs differ, `largest_cost` is the largest in those units.
local cohorts = require('room.cohorts')
local entries = require('room.entries')
local ids = require('call.ids')
local ledgers = require('room.ledgers')
local lines = require('room.lines')
local ranks = require('room.ranks')
local samples = require('reading.samples')
local tenants = require('room.tenants')
local NEVER = require('call.units').NEVER
local NO_TENANT = require('constants.Key').NO_TENANT

local places = {}

local ceil, floor, max, min = math.ceil, math.floor, math.max, math.min

local function add(ahead, fewest, most, cost)
  ahead.fewest, ahead.fewest_costs = ahead.fewest + fewest, ahead.fewest_costs + fewest * cost
  ahead.most, ahead.most_costs = ahead.most + most, ahead.most_costs + most * cost
end

local function count_before(ctx, cohort, place)
  return ctx:call('ZLEXCOUNT', 'queued', '[' .. cohort.id, string.format('(%s%016d', cohort.id, place))
end

-- Whether tenants share the guard by their jobs' costs. They share locks, slots and threads by running time.
local function is_shared_by_cost(guard)
  return guard and guard.traits.counts_starts and guard.cost > 0
end

local function relative_cost(ctx, cohort, guard)
  local job = is_shared_by_cost(guard) and require('room.fronts').peek_job(ctx, cohort)
  for _, theirs in ipairs(job and job.guards or {}) do
    if theirs.resource == guard.resource then return theirs.cost / guard.cost end
  end
  return 1
end

-- The tenant's turn in the line or pool, or nothing if it has none.
local function turn_in(ctx, line_id, level, tenant)
  local line = line_id and lines.get(ctx, line_id)
  return line and line.contested_at and ledgers.turn_of(ctx, ledgers.get(ctx, line, level), tenant) or nil
end

-- How many jobs of another tenant go first, while jobs that cost `costs` are ahead in the job's own tenant.
local function count_by_cost(view, other, costs, is_upper_bound)
  local own, step = view.tenant, other.cost / other.weight
  if step == 0 then return other.size end
  if not (other.turn and own.turn and view.line_id == view.guard.resource and not view.job.guards.batch) then
    return is_upper_bound and ceil((costs + 1) / own.weight / step) or floor(costs / own.weight / step)
  end
  local steps = ((own.turn - other.turn) / view.guard.cost + costs / own.weight) / step
  -- Equal turns go by name.
  return max(0, other.name < own.name and floor(steps + 1e-9) + 1 or ceil(steps - 1e-9))
end

-- Nobody knows how long the jobs will run, so only the next turn is certain.
local function count_by_time(view, other, own_most)
  local own = view.tenant
  if not (other.turn and own.turn) or own.running > 0 then return 0, other.size end
  if other.turn < own.turn or other.turn == own.turn and other.name < own.name then return 1, other.size end
  return 0, own_most > 0 and other.size or 0
end

local function add_tenant(view, ahead, other, own)
  local fewest, most = count_by_time(view, other, own.most)
  if is_shared_by_cost(view.guard) then
    fewest, most = count_by_cost(view, other, own.fewest_costs), count_by_cost(view, other, own.most_costs, true)
  end
  add(ahead, min(other.size, fewest), min(other.size, most), other.cost)
end

local function add_to_group(groups, name, size, cost)
  local group = groups[name] or {name = name, size = 0, cost = 0}
  groups[name], group.cost = group, (group.cost * group.size + cost * size) / max(1, group.size + size)
  group.size = group.size + size
  return group
end

local function new_count()
  return {fewest = 0, most = 0, fewest_costs = 0, most_costs = 0, urgent = 0}
end

-- Whether the cohort moves when the job does: `yes`, `no`, or `maybe` if a pause ends at another time.
local function moves_with(ctx, view, cohort)
  local pause_end = samples.pause_end(ctx, cohort) or 0
  if view.is_served and not samples.is_served(ctx, cohort.route) then return 'no' end
  return pause_end == view.pause_end and 'yes' or pause_end >= NEVER and 'no' or 'maybe'
end

local function count_in_sample(ctx, view, sample)
  local job, ahead, own, actors, others = view.job, new_count(), new_count(), {}, {}
  for _, cohort in ipairs(sample) do
    local level, moves = view.guard and cohort.level or cohort.thread_level, moves_with(ctx, view, cohort)
    if level <= view.level and moves ~= 'no' then
      local size, cost = cohorts.size(ctx, cohort), relative_cost(ctx, cohort, view.guard)
      if cost ~= 1 then ahead.largest_cost = max(ahead.largest_cost or 1, cost) end
      if moves == 'maybe' then
        add(ahead, 0, size, cost)
      elseif level < view.level then
        add(ahead, size, size, cost)
        ahead.urgent = ahead.urgent + size
      elseif cohort.tenant ~= job.tenant then
        local other = add_to_group(others, cohort.tenant, size, cost)
        other.turn = other.turn or cohort.line == view.line_id and turn_in(ctx, view.line_id, level, cohort.tenant)
      elseif job.tenant ~= NO_TENANT and ids.actor_of(cohort.route) ~= ids.actor_of(job.route) then
        add_to_group(actors, ids.actor_of(cohort.route), size, cost)
      else
        local before = count_before(ctx, cohort, job.place)
        add(own, before, before, cohort.id == job.cohort and 1 or cost)
      end
    end
  end
  -- A tenant's actors take turns.
  local rounds = own.fewest
  for _, actor in pairs(actors) do add(own, min(actor.size, rounds), min(actor.size, rounds + 1), actor.cost) end
  for name, other in pairs(others) do
    other.weight = tenants.get(ctx, name).weight
    add_tenant(view, ahead, other, own)
  end
  for name, count in pairs(own) do ahead[name] = ahead[name] + count end
  return ahead
end

local function count_entries(ctx, from, to)
  return ctx:call('ZLEXCOUNT', 'entries', '(' .. from, '(' .. to)
end

-- For a line with too many cohorts to read. Each cohort or tenant that comes earlier has a job that goes first, and
-- each that comes later has one that does not.
local function count_in_long_line(ctx, view, line, cohort)
  local job, at_level = view.job, line.id .. ' ' .. view.level
  local own, urgent = count_before(ctx, cohort, job.place), count_entries(ctx, line.id .. ' ', at_level)
  local earlier, later = 0, count_entries(ctx, at_level .. '\127', line.id .. ' \127')
  local turn = view.tenant.turn
  if turn then
    local turns, score = ledgers.get(ctx, line, view.level).turns_key, string.format('(%.3f', turn)
    local is_next = own == 0 and require('call.bulk').count_with(ctx, 'entries', at_level .. job.tenant .. ' ') == 1
    earlier = ctx:call('ZCOUNT', turns, '-inf', score)
    later = later + (is_next and ctx:call('ZCOUNT', turns, score, '+inf') or 0)
  elseif job.tenant == NO_TENANT then
    local member = entries.of_cohort(line, cohort, string.format('%016d', job.place))
    earlier = count_entries(ctx, at_level, member) - (tonumber(cohort.place) < job.place and 1 or 0)
    later = later + count_entries(ctx, member, at_level .. '\127')
  end
  local ahead = new_count()
  ahead.urgent = urgent
  add(ahead, own + urgent + earlier, own + line.jobs - cohorts.size(ctx, cohort) - later, 1)
  return ahead
end

local function view_of(ctx, job, guard)
  local cohort, tenant = job.cohort and cohorts.get(ctx, job.cohort), tenants.get(ctx, job.tenant)
  local level, line_id = ranks.level_text(guard and job.level or job.thread_level), cohort and cohort.line
  local turn = turn_in(ctx, line_id, level, job.tenant)
  return {
    job = job, guard = guard, cohort = cohort, level = level, line_id = line_id,
    tenant = {name = job.tenant, weight = tenant.weight, running = tenant.running, turn = turn},
    pause_end = cohort and samples.pause_end(ctx, cohort) or 0, is_served = samples.is_served(ctx, job.route),
  }
end

local function without_most(ahead)
  ahead.most, ahead.most_costs = nil, nil
  return ahead
end

-- A cohort is in one line at a time, so those ahead for one guard can be in the line of any of the job's guards.
local function sample_for(ctx, guard, job)
  local sample, is_seen = {}, {}
  for _, other in ipairs(job.guards) do
    local found = samples.of_resource(ctx, other.resource)
    for _, cohort in ipairs(found) do
      local is_oversize = cohort.line == lines.oversize_id(guard.resource)
      if ids.is_listed(cohort.needs, guard.resource) and not (is_seen[cohort] or is_oversize) then
        sample[#sample + 1], is_seen[cohort] = cohort, true
        sample.is_partial = sample.is_partial or found.is_partial or found.lacks_outsiders
      end
    end
  end
  return sample
end

function places.at_guard(ctx, job, guard)
  local view, line = view_of(ctx, job, guard), lines.get(ctx, guard.resource)
  if line and view.line_id == guard.resource and line.entries > samples.COHORTS_READ then
    return count_in_long_line(ctx, view, line, view.cohort)
  end
  local sample = sample_for(ctx, guard, job)
  local ahead = count_in_sample(ctx, view, sample)
  return sample.is_partial and without_most(ahead) or ahead
end

-- An offer stands for a line, which may start any number of jobs first.
function places.for_thread(ctx, job, cohort)
  local sample = samples.of_line(ctx, cohort.line)
  local ahead = count_in_sample(ctx, view_of(ctx, job), sample)
  return (sample.is_partial or sample.has_offer) and without_most(ahead) or ahead
end

return places
