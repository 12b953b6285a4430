-- Records a provider's refusal. It lets no job start on the keys of these rate limits for a time, and lowers the
-- adaptive ones. A longer hold stands.
--
-- Once a job is a suspect, its refusal holds a key only if other jobs on that key are refused too, none succeeds,
-- and none waits that has not been tried.
--
--arg starts         list      `{rule, granted_at}` for each start that the provider has refused
--arg span           duration
--arg id             text      of the job, or empty outside one
--arg number         number    how many times in a row the job has been refused
--arg earlier_start  number    when its start before this one was granted
--
-- Returns `held`, `alone` if it has held no key, or `at_fault` if other jobs succeed on all the keys.
local expiry = require('call.expiry')
local holds = require('guards.holds')
local SUSPECT = require('constants.Refusals').SUSPECT
local units = require('call.units')

local MOST_JOBS_READ = 200

local ctx = require('call.context').open(args)

-- A caller of `acquire` counts as one, and a line that is too long to read is taken to have one.
local function has_untried_job(guard)
  if require('callers.queue').count(ctx, guard.resource) > 0 then return true end
  local line, entries = require('room.lines').get(ctx, guard.resource), require('room.entries')
  if not line or line.jobs > MOST_JOBS_READ then return line and true end
  for _, entry in ipairs(entries.list(ctx, line.id .. ' ', MOST_JOBS_READ)) do
    local cohort_id = (entries.decode(entry) or {}).id or '?'
    for _, member in ipairs(require('call.bulk').members_with(ctx, 'queued', cohort_id, MOST_JOBS_READ)) do
      local job = require('room.jobs').get(ctx, (require('room.cohorts').decode_member(member)))
      if job and not require('room.marks').has(job, require('constants.Mark').REFUSED) then return true end
    end
  end
end

-- Returns whether to hold the key, and whether another job has succeeded on it.
local function record_refusal(guard)
  local key, refusals = 'refusals:' .. guard.key, holds.read_refusals(ctx, guard.key)
  local other_at = refusals.by == args.id and refusals.other_at or refusals.at
  ctx:call('HSET', key, 'at', units.int(ctx.now), 'by', args.id, 'other_at', units.int(other_at))
  expiry.extend(ctx, key, args.span + units.DAY)
  local has_success = args.earlier_start > 0 and refusals.succeeded_at >= args.earlier_start
  local are_all_refused = other_at >= math.max(1, args.earlier_start) and not has_success
  return args.number < SUSPECT or (are_all_refused and not has_untried_job(guard)), has_success
end

local function hold(key, ends)
  ctx:call('SET', 'hold:' .. key, units.int(math.max(ends, holds.ends_at(ctx, key))), 'KEEPTTL')
  -- The job's next refusal is judged by how the jobs that start until then have fared.
  expiry.extend(ctx, 'hold:' .. key, args.span + (args.number + 1 >= SUSPECT and units.DAY or 0))
end

local is_known, holds_any, is_at_fault = {}, false, args.number > SUSPECT
for _, start in ipairs(args.starts) do
  local guard = require('guards.rules').decode(start.rule)
  if not is_known[guard.key] then
    local is_held, has_success = record_refusal(guard)
    hold(guard.key, is_held and ctx.now + args.span or ctx.now)
    is_known[guard.key], holds_any, is_at_fault = true, holds_any or is_held, is_at_fault and has_success
  end
  if guard.is_adaptive and args.number == 1 then
    require('kinds.rate').check(ctx, guard)
    require('guards.adaptive').lower(ctx, guard, start.granted_at, ctx.now + args.span)
  end
end
return holds_any and 'held' or is_at_fault and 'at_fault' or 'alone'
