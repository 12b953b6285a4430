-- Decides a job's guards together, among the jobs that wait.

--include room

local has_format_1_jobs

local function keeps_order(guard)
  local keeps = not guard.held and KINDS[guard.kind].keeps_order
  return keeps == true or (keeps == 'if it waits' and guard.action == Action.WAIT)
end

-- If a job in format 1 was sent earlier and waits for this guard, returns when to look again.
local function behind_format_1_job(guard, job)
  if has_format_1_jobs == nil then has_format_1_jobs = call('EXISTS', PREFIX .. 'waiting') == 1 end
  local prefix, route = guard.variant .. '|', ''
  while has_format_1_jobs do
    local from = '(' .. prefix .. route .. (route == '' and '' or '~')
    local head = call('ZRANGEBYLEX', PREFIX .. 'line:' .. guard.key, from, '(' .. prefix .. '~', 'LIMIT', '0', '1')[1]
    if not head or #head < #prefix + 26 then return nil end
    route = string.sub(head, #prefix + 1, #prefix + 10)
    if (tonumber(string.sub(head, #prefix + 11, #prefix + 26)) or NEVER) < job.place then
      local due = tonumber(call('ZSCORE', PREFIX .. 'agenda:' .. route, guard.resource)) or NEVER
      if due < NEVER and (route == job.route or due + UNSERVED > now) then return max(due, now) + UNSERVED end
    end
  end
end

local function guard_level(job)
  return level_text(match(job.rank, '^%S+'))
end

-- Whether the line's first job goes before this one.
local function is_ahead(line, job, lane)
  local first = line.entries > 0 and not line.behind and first_lane(line)
  if not first or first == lane then return false end
  if first.route ~= job.route and ready_since(line) + UNSERVED <= now then return false end
  local level = guard_level(job)
  if first.level ~= level then return first.level < level end
  if first.tenant == job.tenant then return tonumber(first_place(first)) < job.place end
  -- Two lines can disagree about who is further below their share, so a lane gives way only once.
  if lane and lane.has_yielded then return false end
  local ledger, tenant = line.contested_at and ledger_of(line, level), tenant_of(job.tenant)
  local theirs = ledger and turn_of(ledger, first.tenant)
  return not theirs or theirs <= turn_after(ledger, tenant, use_of(ledger, tenant))
end

-- How much of the guard's max is being saved for a job that goes before this one, and until when.
local function saved_for_another(line, job)
  local ends, amount, id, rank = match(line.saved or '', '^(%d+) (%d+) (%S+) (%d+)$')
  if not ends or tonumber(ends) <= now then return nil end
  if id == job.id then return 0 end
  if rank < guard_level(job) .. format('%016d', job.place) then return tonumber(amount), tonumber(ends) end
end

-- Checks the guard with `reserved` of it left free for others, until `ends`.
local function check_room(guard, job, reserved, ends)
  if not reserved or reserved == 0 or guard.held then return KINDS[guard.kind].check(guard, job) end
  guard.reserved = reserved
  local due, action = KINDS[guard.kind].check(guard, job)
  guard.reserved = nil
  return due and min(due, ends), action
end

-- Returns nothing if the guard has room for the job. Else: the guard, what to do, when to look again, and why.
local function obstacle_at(guard, job, lane)
  -- Jobs with the same rules share these tables.
  guard.is_over_limit, guard.probes = nil, nil
  local pause_ends = guard.action ~= Action.RUN and key_pause(guard.key)
  if pause_ends then
    return {guard = guard, action = Action.WAIT, due = min(pause_ends, now + DAY), reason = 'paused'}
  end

  local line = keeps_order(guard) and get_record(LINES, guard.resource)
  local saved, saved_ends
  if line and line.saved then saved, saved_ends = saved_for_another(line, job) end
  local due, action = check_room(guard, job, saved, saved_ends)
  if has_callers and not due and saved ~= 0 and keeps_order(guard) then due = behind_caller(guard) end
  local reason = action == Action.WAIT and 'own lock' or guard.is_oversize and 'oversize' or 'full'
  if not due and keeps_order(guard) then
    local gives_way = line and saved ~= 0 and not (lane and lane.line == line.id) and is_ahead(line, job, lane)
    due, reason = gives_way and (scheduled(line.id) or now) or behind_format_1_job(guard, job), 'order'
  end
  if not due then return nil end
  if guard.action == Action.RUN then
    guard.is_over_limit = true
    return nil
  end
  action = action or guard.action
  -- Jobs that a pause, an outage or max_stuck has piled up would otherwise all meet the first of them here.
  if action ~= Action.WAIT and KINDS[guard.kind].is_exclusive and is_piled_up(job) then action = Action.WAIT end
  return {guard = guard, action = action, due = due, reason = reason}
end

-- The first obstacle in the order written, except that the guard of the resource `waits_for` is asked first.
local function judge(job, from, waits_for, lane)
  for _, is_first in ipairs({true, false}) do
    for index = from, #job.guards do
      local guard = job.guards[index]
      local found = (guard.resource == waits_for) == is_first and obstacle_at(guard, job, lane)
      if found then return found end
    end
  end
end

local latest_maxima = {}

local function latest_max(guard)
  if latest_maxima[guard.resource] == nil then
    local key = ROOM .. 'max:' .. guard.resource
    latest_maxima[guard.resource] = tonumber(call('GET', key)) or false
    if not IS_READ_ONLY then call('PEXPIRE', key, ttl(guard.span + DAY)) end
  end
  local limit = latest_maxima[guard.resource]
  -- A job that no longer fits keeps its own max, so that it reaches a worker, which fails it.
  return limit and limit >= guard.cost and limit or guard.max
end

-- Gives a waiting job the max that was looked up last.
local function update_maxima(job)
  for index, guard in ipairs(job.guards) do
    if guard.is_looked_up and latest_max(guard) ~= guard.max then
      local seen = 0
      set_rules(job, (string.gsub(job.rules, '("%l","%l","[^"]*",%d+,)%d+', function(start)
        seen = seen + 1
        return seen == index and start .. int(latest_max(guard))
      end)))
    end
  end
end
