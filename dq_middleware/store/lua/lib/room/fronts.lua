-- Finds what is first in a line. `peek_` only reads. `advance_` also brings places up to date, and steps over damage.
local cohorts = require('room.cohorts')
local entries = require('room.entries')
local jobs = require('room.jobs')
local lineup = require('room.lineup')
local NO_TENANT = require('constants.Key').NO_TENANT

local fronts = {}

function fronts.peek_job(ctx, cohort)
  return jobs.get(ctx, (cohorts.decode_member(cohorts.first_member(ctx, cohort) or '')))
end

-- Another cohort may go first by a little, since places are brought up to date only when a job is to start.
function fronts.peek_job_of_line(ctx, line)
  local entry = entries.decode(entries.firsts(ctx, line)[1] or '')
  local cohort = entry and cohorts.get(ctx, entry.id)
  return cohort and fronts.peek_job(ctx, cohort)
end

-- The actor with the oldest cohort among those `members` that start with `of_tenant`, as the first one does.
local function oldest_actor(members, of_tenant)
  local oldest = entries.decode(members[1])
  for index = 2, #members do
    local entry = members[index]:sub(1, #of_tenant) == of_tenant and entries.decode(members[index])
    if entry and entry.place < oldest.place then oldest = entry end
  end
  return oldest.actor
end

-- Returns the entry whose turn it is, and the member that comes after it.
local function next_entry(ctx, line)
  local members = entries.firsts(ctx, line)
  if members[4] and not (members.are_read or line.contested_at) then
    local ids = {}
    for index, member in ipairs(members) do ids[index] = member:sub(-8) end
    require('call.records').prefetch(ctx, cohorts.SCHEMA, ids)
    members.are_read = true
  end
  local entry = members[1] and entries.decode(members[1])
  line.has_other_actor = nil
  if not (entry and members[2]) then return entry, nil, members[1] end
  local of_tenant = line.id .. ' ' .. entry.level .. entry.tenant .. ' ' .. entries.COHORT
  if entry.kind == entries.OFFER then
    local others = line.cohort_is_next and entries.list(ctx, of_tenant, 2)
    if not (others and others[1]) then return entry end
    members, entry = others, entries.decode(others[1])
  end
  if entry and entry.tenant ~= NO_TENANT then
    local of_actor = of_tenant .. entry.actor
    line.has_other_actor = not members.is_whole or members[#members]:sub(1, #of_actor) ~= of_actor
    local last_actors = line.has_other_actor and require('room.tenants').get(ctx, entry.tenant).last_actors
    local last = last_actors and last_actors[line.id]
    local others = last and entry.actor <= last and entries.list(ctx, of_tenant, 2, of_tenant .. last .. '\127')
    local opener = line.has_other_actor and not last and oldest_actor(members, of_tenant)
    if opener and opener ~= entry.actor then others = entries.list(ctx, of_tenant .. opener, 2) end
    if others and others[1] then members, entry = others, entries.decode(others[1]) end
  end
  return entry, members[2], members[1]
end

-- Returns the line's first cohort. For a pool whose first entry is an offer, it returns nothing and then that entry.
function fronts.advance_to_cohort(ctx, line)
  local entry, following, member = next_entry(ctx, line)
  local cohort = entry and entry.kind == entries.COHORT and cohorts.get(ctx, entry.id)
  if entry then line.level = entry.level end
  if entry and entry.kind == entries.OFFER then return nil, entry end
  if not (cohort and cohort.line == line.id and cohort.place == entry.place and cohorts.first_member(ctx, cohort)) then
    if not require('checks.salvage').drop_front(ctx, line, member) then return nil end
    return fronts.advance_to_cohort(ctx, line)
  end
  -- A place is brought up to date only when that changes who is first.
  local place = following and cohorts.first_place(ctx, cohort)
  if not following or place == cohort.place or following > entries.of_cohort(line, cohort, place) then return cohort end
  lineup.correct_place(ctx, cohort, place)
  return fronts.advance_to_cohort(ctx, line)
end

-- Returns the cohort's first job, or nothing if it has only stepped over damage.
function fronts.advance_to_job(ctx, cohort)
  local member = cohorts.first_member(ctx, cohort)
  local id, place = cohorts.decode_member(member)
  local job = jobs.get(ctx, id)
  if not (job and job.cohort == cohort.id and job.route == cohort.route and job.place == tonumber(place)) then
    return require('checks.salvage').drop_member(ctx, cohort, member)
  end
  for _, guard in ipairs(job.guards) do
    if guard.is_looked_up then return require('room.maxima').update(ctx, job) end
  end
  return job
end

-- The cohort has started a job from the line.
function fronts.record_turn(ctx, line, cohort)
  if cohort.tenant == NO_TENANT then return end
  local tenants = require('room.tenants')
  local tenant, count = tenants.get(ctx, cohort.tenant), 0
  if not (line.has_other_actor or tenant.last_actors) then return end
  local last_actors = tenant.last_actors or {}
  for _ in pairs(last_actors) do count = count + 1 end
  -- A line that the tenant has left may stay behind here.
  if count >= 32 then last_actors = {} end
  last_actors[line.id] = line.has_other_actor and require('call.ids').actor_of(cohort.route) or nil
  tenant.last_actors = next(last_actors) and last_actors or nil
  tenants.put(ctx, tenant)
end

return fronts
