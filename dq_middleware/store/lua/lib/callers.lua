-- How a guard is shared between the callers of `acquire` and the jobs that wait for it.
-- Callers go first, but they leave free what jobs are owed, which is a fifth of the guard.
--
-- A rate limit  The account's debt is the callers' cost less four times the jobs'. Jobs are owed a quarter of it.
--               Its `turns` are what jobs have repaid by their estimates, which a refund may partly undo.
-- Slots         Jobs are owed a fifth of the slots, rounded up, less those that they have.
-- One lease     The debt is in running time. Jobs are owed the lease after four callers' turns, until it is repaid.

-- The callers' share for each part that jobs get.
local CALLERS_PER_JOB = 4
-- How long a line that nobody serves may hold up others on its key.
local UNSERVED = SECOND

local function jobs_share(guard)
  return guard.limit / (CALLERS_PER_JOB + 1)
end

local function is_lease_owed(account)
  return account.turns >= CALLERS_PER_JOB and account.debt > 0
end

-- On a rate limit, in whole jobs. There is one more than the share, since a job needs room for its whole estimate.
local function most_owed(guard, job_cost)
  return min(math.ceil(jobs_share(guard) / job_cost) + 1, max(1, floor(guard.limit / job_cost))) * job_cost
end

-- The guard has just been checked.
local function owed_to_jobs(guard, job_cost)
  local account = account_of(guard)
  if KINDS[guard.kind].has_window then
    if not account or job_cost == 0 then return 0 end
    return min(floor(account.debt / CALLERS_PER_JOB / job_cost) * job_cost, most_owed(guard, job_cost))
  end
  if guard.limit <= 1 then return account and is_lease_owed(account) and 1 or 0 end
  local from = '(' .. int(lease_time)
  local held = call('ZCOUNT', guard.state, from, '+inf') - call('ZCOUNT', caller_leases_key(guard), from, '+inf')
  return max(0, math.ceil(jobs_share(guard)) - held)
end

-- If a job is to leave the guard's room to a caller, returns when to look again.
local function behind_caller(guard)
  local account = account_of(guard)
  local first = account and first_ticket(account)
  local is_free = KINDS[guard.kind].has_window and guard.cost == 0
  return first and not is_free and owed_to_jobs(guard, guard.cost) == 0 and first.expiry
end

-- Returns what the first job in the guard's line would cost, and that line. Returns nothing if no job could start.
local function first_job_cost(guard)
  local line = waiting_line(guard)
  local lane = line and first_lane(line)
  local job = lane and get_job(string.sub(first_queued(lane) or '', 25))
  for _, own in ipairs(job and job.guards or {}) do
    if own.resource == guard.resource and own.cost <= (guard.ceiling or guard.limit) then return own.cost, line end
  end
end

-- How much of the guard a caller must leave free, and until when at the latest.
local function reserved_for_jobs(guard)
  local job_cost, line = first_job_cost(guard)
  local owed = job_cost and owed_to_jobs(guard, job_cost) or 0
  if owed == 0 then return 0, NEVER end
  if ready_since(line) + UNSERVED > now then return owed, ready_since(line) + UNSERVED end
  -- No thread has come for the job. The callers may be the jobs that have all the threads, so they must go on.
  return max(0, min(owed, floor(jobs_share(guard)), guard.limit - guard.cost)), NEVER
end

-- `cost` is negative for a refund.
local function charge_callers(guard, cost)
  local job_cost = first_job_cost(guard)
  if not (cost < 0 and account_of(guard) or cost > 0 and (job_cost or 0) > 0) then return end
  local account = open_account(guard)
  local most = cost > 0 and CALLERS_PER_JOB * most_owed(guard, job_cost) + max(cost, guard.limit) or NEVER
  account.debt = max(0, min(account.debt + cost, most))
end

local function charge_jobs(guard, cost)
  local account = account_of(guard)
  if not account then return end
  local repaid = max(-account.turns, min(account.debt, CALLERS_PER_JOB * cost))
  local outstanding = account.turns + (cost > 0 and repaid or -CALLERS_PER_JOB * guard.cost)
  account.debt, account.turns = account.debt - repaid, max(0, min(outstanding, CALLERS_PER_JOB * guard.limit))
  account.is_changed, account.has_news = true, account.has_news or account.debt < CALLERS_PER_JOB * guard.cost
end

-- Charges a job's tenant for a permit, or for a correction. `rank` is as in jobs.lua, or empty outside a job.
local function charge_tenant(guard, rank, amount, since)
  local level, tenant = match(rank, '^(%S+) %S+ (%S+)$')
  local line = tenant and get_record(LINES, guard.resource)
  -- Nothing was charged before tenants competed. The record rounds that time.
  if line and (amount > 0 or (line.contested_at or NEVER) <= since + 100) then
    charge(line, level_text(level), tenant, amount)
  end
end

function note_settlement(guard)
  local holder = guard.settlement.holder
  if not (KINDS[guard.kind].is_exclusive and (has_callers or is_callers(holder))) then return end
  local held = max(100, now - (tonumber(match(holder, '^%d+')) or now))
  local account = account_of(guard)
  if is_callers(holder) then
    charge_tenant(guard, guard.settlement.rank or '', held)
    if not waiting_line(guard) or (account and is_lease_owed(account)) then return end
    account = open_account(guard)
    account.debt, account.turns = account.debt + held, account.turns + 1
  elseif account then
    -- A long job leaves the callers credit, but a row of jobs leaves no more than its last one.
    account.debt, account.is_changed = max(0, account.debt) - CALLERS_PER_JOB * held, true
    if account.debt <= 0 then account.turns = 0 end
  end
end
