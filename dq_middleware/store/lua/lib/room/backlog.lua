-- The short way in, for a new job that only goes to the back of a cohort that exists. In a backlog most jobs do.
-- It checks no guard, but must otherwise leave what `life.enter` would. The tests compare the two.
--
--arg cohort  text  the id and the identity of the job's cohort (cohorts.py), or empty
local cohorts = require('room.cohorts')
local counts = require('room.counts')
local job_record = require('room.job_record')
local records = require('call.records')
local SECOND = require('call.units').SECOND

local backlog = {}

local function new_job(ctx, cohort, is_refused)
  local args = ctx.args
  return require('room.ranks').decode_into({
    id = args.id, route = args.route, state = require('constants.State').IN_LINE, marks = args.marks, place = args.sent,
    sent = args.sent, since = ctx.now, blocked_at = is_refused and ctx.now or nil, code = args.code, cohort = cohort.id,
    rules = args.rules, small_message = #args.message <= job_record.LARGEST_MESSAGE and args.message or '',
    estimate = 0, deaths = 0, crashes = 0, level = 0, thread_level = 0, tenant = false,
  }, args.rank)
end

-- `is_refused` is for a job that has come to its guards. Returns its cohort, or nothing if it must take the long way.
function backlog.append(ctx, is_refused)
  local args = ctx.args
  if args.cohort == '' or args.claim ~= '' or args.lifetime or args.message == '' then return nil end
  local cohort = args.sent <= ctx.now + SECOND and cohorts.get(ctx, args.cohort:sub(1, 8))
  if not cohort or cohort.identity ~= args.cohort:sub(9) or args.sent < tonumber(cohort.place) then return nil end
  local lines = (is_refused or cohort.line:sub(1, 1) ~= '@') and require('room.lines')
  local line = lines and not lines.is_pool(cohort.line) and lines.get(ctx, cohort.line)
  if (is_refused and not line) or (line and not line.is_long) then return nil end
  local job = new_job(ctx, cohort, is_refused)
  local tenants = job.tenant ~= require('constants.Key').NO_TENANT and require('room.tenants')
  local tenant = tenants and tenants.get(ctx, job.tenant)
  local count = is_refused and line.jobs or tenant and tenant.jobs or counts.waiting(ctx, job.route)
  if count >= (args.max_waiting or math.huge) then return nil end
  if ctx:call('HSETNX', 'jobs', job.id, job_record.encode(job)) == 0 then return nil end

  if job.small_message == '' then ctx:call('HSET', 'messages', job.id, args.message) end
  cohorts.add_member(ctx, cohort, cohorts.member_of(cohort.id, job))
  ctx:call('HINCRBY', 'waiting', job.route, '1')
  local age = counts.age_field(job.route, ctx.now)
  if ctx:call('HINCRBY', 'age-counts', age, '1') == 1 then ctx:call('ZADD', 'ages', '0', age) end
  if tenant then
    tenant.jobs, tenant.weight = tenant.jobs + 1, args.weight or tenant.weight
    ctx:call('HSET', 'tenants', tenant.id, records.encode(tenants.SCHEMA, tenant))
  end
  if line then
    line.jobs = line.jobs + 1
    ctx:call('HSET', 'lines', line.id, records.encode(lines.LINES, line))
  end
  return cohort
end

return backlog
