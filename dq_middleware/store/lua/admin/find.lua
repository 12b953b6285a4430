-- Finds waiting jobs, a page at a time.
--
--arg source  text    `index`, `entries` or `orders`, whose members it reads in their order, or `claims`
--arg prefix  text    how those members begin
--arg cursor  json    what the page before has returned, or `{}`
--arg key     text    only the jobs that have a guard on this key, unless it is empty
--arg count   number  about how many members and jobs to look at
--arg is_away flag    only the jobs that are snoozing or delayed
--arg sums    flag    gives a long cohort whose jobs all match as one row, with its size
--
-- Returns a FoundPage.
local bulk = require('call.bulk')
local cohorts = require('room.cohorts')
local counts = require('room.counts')
local ids = require('call.ids')
local jobs = require('room.jobs')

-- A page is this much longer after one in which cohorts were ruled out.
local SKIPS_PER_LOOK = 5

local ctx = require('call.context').open(args)
local found, budget = {}, args.count

local function is_cancelled(job)
  return require('room.marks').has(job, require('constants.Mark').CANCELLED)
end

-- A cancelled job needs no key.
local function has_key(job)
  if is_cancelled(job) then return false end
  for _, guard in ipairs(job.guards) do
    if guard.key == args.key then return true end
  end
  return job.order_key == args.key or ids.is_listed(job.later_keys or '', args.key)
end

local function needs_key(cohort)
  for key in cohort.needs:gmatch(' %w+:(%S+)') do
    if key == args.key then return true end
  end
end

local function add_job(id)
  local job = jobs.get(ctx, id)
  if args.is_away and not (job and jobs.is_away(job)) then return end
  if job and (args.key == '' or has_key(job)) then
    local state = require('room.claims').lapses_at(ctx, job) and 'running' or is_cancelled(job) and 'cancelled'
    found[#found + 1] = {id, job.route, string.format('%016d', job.place), job.tenant, state or 'waiting'}
  end
end

-- Returns the last member that it has read, if there are more.
local function add_cohort(id, after)
  local cohort = not args.is_away and cohorts.get(ctx, id)
  if not cohort then return nil end
  local is_match = args.key == '' or needs_key(cohort)
  if not (is_match or ids.is_listed(cohort.needs, cohorts.OTHER_KEYS)) then return nil end
  local members, job_ids = bulk.members_with(ctx, 'queued', id, args.count, after), {}
  local state = cohort.is_cancelled and 'cancelled' or 'waiting'
  local size = args.sums and is_match and members[args.count] and cohorts.size(ctx, cohort) or 0
  if size > args.count then
    found[#found + 1] = {'cohort ' .. id, cohort.route, '', cohort.tenant, state, size}
    return nil
  end
  for index, member in ipairs(members) do
    local job_id, place = cohorts.decode_member(member)
    if is_match then
      found[#found + 1] = {job_id, cohort.route, place, cohort.tenant, state}
    else
      job_ids[index] = job_id
    end
  end
  jobs.prefetch(ctx, job_ids)
  for _, job_id in ipairs(job_ids) do add_job(job_id) end
  -- The first job has been counted as its cohort.
  budget = budget - math.max(0, #members - 1)
  return members[args.count]
end

-- Returns the id of the cohort that the member stands for, or else nothing and the job's id.
local function subject_of(member)
  if args.source == 'orders' then return nil, require('room.orders').decode_member(member) end
  if args.source == 'entries' then return (require('room.entries').decode(member) or {}).id end
  local _, _, kind, id = counts.decode_index_member(member)
  if kind == counts.COHORT then return id end
  return nil, id
end

-- The set of the cohorts among `members` whose stored text shows that none of their jobs has the key. To decode each
-- would take most of the time of a search among jobs that all have keys of their own.
local function ruled_out(members)
  local cohort_ids, without_key = {}, {}
  if args.key == '' or args.source ~= 'index' then return without_key end
  for _, member in ipairs(members) do cohort_ids[#cohort_ids + 1] = subject_of(member) end
  local key, other_keys = ':' .. cjson.encode(args.key):sub(2, -2) .. ' ', ' ' .. cohorts.OTHER_KEYS .. ' '
  for index, text in ipairs(bulk.call(ctx, 'HMGET', cohorts.SCHEMA.name, cohort_ids)) do
    without_key[cohort_ids[index]] = not (text and (text:find(key, 1, true) or text:find(other_keys, 1, true)))
  end
  return without_key
end

-- The cursor has the last `member` that was read, and if that is a cohort with more jobs, the last job's too.
local function read_in_order()
  local cursor = args.cursor
  local rest = cursor.job and add_cohort(subject_of(cursor.member), cursor.job)
  if rest then return {member = cursor.member, job = rest} end
  local page_size = args.count * (cursor.is_sparse and SKIPS_PER_LOOK or 1)
  local members = bulk.members_with(ctx, args.source, args.prefix, page_size, cursor.member)
  local is_ruled_out = ruled_out(members)
  for index, member in ipairs(members) do
    local cohort_id, job_id = subject_of(member)
    if job_id then add_job(job_id) end
    if not is_ruled_out[cohort_id] then
      rest = cohort_id and add_cohort(cohort_id)
      budget = budget - 1
    end
    if rest or budget <= 0 or index == page_size then return {member = member, job = rest, is_sparse = budget > 0} end
  end
end

local function read_claims()
  local page = ctx:call('ZSCAN', 'claims', args.cursor.scan or '0', 'COUNT', string.format('%d', args.count))
  for index = 1, #page[2], 2 do add_job(page[2][index]) end
  return tonumber(page[1]) ~= 0 and {scan = tostring(page[1])} or nil
end

local cursor = (args.source == 'claims' and read_claims or read_in_order)()
return cjson.encode({cursor = cursor, jobs = found})
