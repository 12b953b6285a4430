-- Cohorts. A cohort is the jobs that are alike in all that decides their turn, in the order of their places. Only its
-- first job is ever checked, and it moves from line to line as a whole, whatever its length.
--
--   identity    `ROUTE CODE RANK NEEDS`. CODE leaves out the part about limits. NEEDS are resources, each followed by
--               a space, and they end with OTHER_KEYS if the jobs have guards besides.
--   line        the line or pool that it is in, with a `place` no later than its first job's
--   refused_at  when a guard first refused it
--   moves       how often it has changed lines since it last started a job, from `moved_at` on
--   has_yielded, passes, passed_at, is_slow  see decisions.lua and offers.lua
--   lacks       see batches.lua
--
-- Its jobs are members `COHORT_ID PLACE JOB_ID` (no spaces) of the sorted set `queued`.
local bulk = require('call.bulk')
local ranks = require('room.ranks')
local records = require('call.records')

local cohorts = {OTHER_KEYS = '+'}

-- A cohort is nearly always in the line of its first need. To store that as `true` saves a twentieth of what a job on a
-- key of its own takes.
local function first_need(cohort)
  return cohort.needs:match('%S+')
end

local function describe(cohort)
  local route, code, level, thread_level, tenant, needs =
    string.match(tostring(cohort.identity), '^(%S+) (%S+) (%-?%d+) (%-?%d+) (%S+)( .*)$')
  if not route then return nil end
  cohort.route, cohort.code, cohort.tenant, cohort.needs = route, code, tenant, needs
  cohort.level, cohort.thread_level = ranks.level_text(tonumber(level)), ranks.level_text(tonumber(thread_level))
  if cohort.line == true then cohort.line = first_need(cohort) end
  cohort.lacks = cohort.lacks and tonumber(cohort.lacks)
  cohort.is_ending = tonumber(level) == ranks.ENDING
  cohort.is_cancelled = cohort.is_ending and tonumber(thread_level) == ranks.CANCELLED
  return cohort
end

local SCHEMA = {
  name = 'cohorts', describe = describe,
  fields = {
    'identity', 'line', 'place', 'refused_at', 'moves', 'moved_at', 'has_yielded', 'passes', 'passed_at', 'is_slow',
    'lacks',
  },
}
cohorts.SCHEMA = SCHEMA

local function encode(cohort)
  local line = cohort.line
  cohort.line = line == first_need(cohort) or line
  local text = records.encode(SCHEMA, cohort)
  cohort.line = line
  return text
end

function cohorts.write(ctx)
  cohorts.flush(ctx)
  records.write(ctx, SCHEMA, encode)
end

function cohorts.get(ctx, id)
  return records.get(ctx, SCHEMA, id)
end

function cohorts.put(ctx, cohort)
  records.put(ctx, SCHEMA, cohort)
end

-- The id is a hash, since every job pays for its bytes. cohorts.py works out the same.
function cohorts.hash(identity)
  local number = 0
  for index = 1, #identity, 2 do
    local first, second = identity:byte(index, index + 1)
    number = (number * 65599 + first * 256 + (second or 0)) % 2147483647
  end
  return number
end

-- Returns the job's cohort, which has no `line` if it is new. Two identities with one hash get neighbouring ids.
function cohorts.find(ctx, job, needs, rank)
  local identity = job.route .. ' ' .. job.code:sub(1, 8) .. ' ' .. (rank or ranks.encode(job)) .. needs
  for number = cohorts.hash(identity), math.huge do
    local id = string.format('%08x', number)
    local cohort = cohorts.get(ctx, id) or describe({id = id, identity = identity})
    if cohort.identity == identity then return cohort end
  end
end

function cohorts.member_of(cohort_id, job)
  return cohort_id .. string.format('%016d', job.place) .. job.id
end

-- Returns the job's id, its place as text, and the cohort's id.
function cohorts.decode_member(member)
  return member:sub(25), member:sub(9, 24), member:sub(1, 8)
end

-- Removals are gathered, and written before `queued` is next read.
function cohorts.flush(ctx)
  if not ctx.dequeued then return end
  bulk.call(ctx, 'ZREM', 'queued', ctx.dequeued)
  ctx.dequeued = nil
end

function cohorts.size(ctx, cohort)
  cohorts.flush(ctx)
  return bulk.count_with(ctx, 'queued', cohort.id)
end

-- The member of the cohort's first job. The `page` has those that follow.
function cohorts.first_member(ctx, cohort)
  local page = cohort.page
  if not page or not (page[page.at] or page.is_last) then
    cohorts.flush(ctx)
    -- A cohort that gives one job in a call is likely to give more.
    local count = page and 16 or cohort.page_size or 3
    page = bulk.members_with(ctx, 'queued', cohort.id, count)
    page.at, page.is_last, cohort.page = 1, #page < count, page
  end
  return page[page.at]
end

function cohorts.first_place(ctx, cohort)
  return (select(2, cohorts.decode_member(cohorts.first_member(ctx, cohort) or '')))
end

-- The time from which a refused job's max_wait counts.
function cohorts.blocked_since(ctx, job)
  local cohort = job.cohort and cohorts.get(ctx, job.cohort)
  return job.blocked_at or math.max(job.since, cohort and tonumber(cohort.refused_at) or ctx.now)
end

-- This and the next are for lineup.lua. Returns 1 if the member is new.
function cohorts.add_member(ctx, cohort, member)
  cohorts.flush(ctx)
  cohort.page = nil
  return ctx:call('ZADD', 'queued', '0', member)
end

-- Returns whether it was the first.
function cohorts.remove_member(ctx, cohort, member)
  local was_first = member == cohorts.first_member(ctx, cohort)
  if was_first then cohort.page.at = cohort.page.at + 1 else cohort.page = nil end
  ctx.dequeued = ctx.dequeued or {}
  ctx.dequeued[#ctx.dequeued + 1] = member
  return was_first
end

return cohorts
