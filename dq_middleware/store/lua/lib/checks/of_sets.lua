-- What must be true of each job set that is listed as active.
local jobs = require('room.jobs')
local schedule = require('room.schedule')
local set_life = require('room.set_life')
local sets = require('room.sets')

local of_sets = {}

local MOST_JOBS_READ = 200

-- The ids of the jobs that may be its members. Returns nothing if there are too many to read.
local function candidates(ctx, set)
  if ctx:call('HLEN', 'jobs') <= MOST_JOBS_READ then return ctx:call('HKEYS', 'jobs') end
  local listed = set.cancelled_at == 0 and ctx:call('LRANGE', 'set-members:' .. set.id, '0', tostring(MOST_JOBS_READ))
  return listed and #listed <= MOST_JOBS_READ and #listed >= sets.pending(set) and listed or nil
end

-- Returns nothing if one of them cannot be read, since its repair comes first.
local function members_among(ctx, set, ids)
  local members, is_seen = {}, {}
  for _, id in ipairs(ids) do
    local job, damaged = jobs.get(ctx, id)
    if damaged then return nil end
    if job and job.set == set.id and not is_seen[id] then members[#members + 1], is_seen[id] = id, true end
  end
  return members
end

local function miscounted_by(ctx, set)
  local ids = candidates(ctx, set)
  local members = ids and members_among(ctx, set, ids)
  local missing = members and sets.pending(set) - #members - ctx:call('ZCARD', 'set-away:' .. set.id) or 0
  if missing == 0 then return nil end
  return 'has another count of pending members than there are', function()
    if missing > 0 then set.failed = set.failed + missing else set.total = set.total - missing end
    sets.put(ctx, set)
    set_life.rest_if_done(ctx, set)
  end
end

function of_sets.active(ctx, id)
  local set = sets.get(ctx, id)
  if not set or set.kept_until > 0 then
    return 'stands for no active set', function() ctx:call('ZREM', 'active-sets', id) end
  end
  local miscount, correct = miscounted_by(ctx, set)
  if miscount then return miscount, correct end
  local sender, cancel = schedule.SET_SENDER .. id, schedule.SET_CANCEL .. id
  local has_uncancelled = set.cancelled_at > 0 and ctx:call('EXISTS', 'set-members:' .. id) == 1
  if set.open_until == 0 and sets.pending(set) <= 0 then
    return 'has nothing pending, but has not finished', function() set_life.rest_if_done(ctx, set) end
  elseif set.open_until > 0 and not schedule.get(ctx, sender) then
    return 'would stay open if its sender died', function() set_life.keep_open(ctx, set) end
  elseif has_uncancelled and not schedule.get(ctx, cancel) then
    return 'is cancelled, but its members are left to wait', function() schedule.set(ctx, cancel, ctx.now) end
  end
end

-- For a job that is a member.
function of_sets.unknown_to(ctx, job)
  local set = sets.get(ctx, job.set)
  if not set then
    return 'is a member of a set that is not there', function()
      job.set = nil
      jobs.put(ctx, job)
    end
  elseif set.kept_until > 0 or not ctx:call('ZSCORE', 'active-sets', set.id) then
    return 'is a member of a set that is not active', function() set_life.activate(ctx, set) end
  end
end

return of_sets
