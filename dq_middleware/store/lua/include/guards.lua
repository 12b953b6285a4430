-- Decides, takes and settles a job's guards together.
-- A guard arrives as `[KIND, ACTION, KEY, MAX_WAIT, MAX, SPAN, COST, EXTRA]`; rules.py writes them.

--include controls
--include lines
--include rate
--include lease
--include throttle
--include debounce
--include deduplicate

local KINDS = {r = rate, l = lease, c = lease, t = throttle, d = debounce, u = deduplicate}

local function read_guard(fields)
  local kind, key, span = fields[1], fields[3], fields[6] or 0
  local variant = kind == 'r' and 'r' .. int(span) or kind
  local resource = variant .. ':' .. key
  return {
    kind = kind, action = fields[2], key = key, max_wait = fields[4] or 0, max = fields[5] or 0, span = span,
    cost = fields[7] or 0, extra = fields[8] or 0, variant = variant, resource = resource, state = V .. resource,
  }
end

-- The job has already passed the guards before index `from`, and never blocks on what they hold.
local function read_guards(spec, from)
  local guards, held = cjson.decode(spec), {}
  for index, fields in ipairs(guards) do
    local guard = read_guard(fields)
    guards[index], guard.index, guard.held = guard, index, held[guard.resource]
    if index < from and (guard.action ~= 'r' or guard.kind == 'r') then held[guard.resource] = true end
  end
  return guards
end

local function keeps_order(guard)
  local kind = guard.kind
  return not guard.held and (kind == 'r' or kind == 'l' or kind == 'c' or (kind == 't' and guard.action == 'w'))
end

-- Returns nothing if the guard has room for the job. Else: the guard, what to do, when to look again, and why.
local function obstacle(guard, job)
  local pause_ends = guard.action ~= 'r' and control('pause:' .. guard.key)
  if pause_ends then return {guard = guard, action = 'w', due = min(pause_ends, now + DAY), reason = 'paused'} end

  local due, action = KINDS[guard.kind].check(guard, job)
  local reason = action == 'w' and 'own lock' or 'full'
  if not due and anyone_waits and keeps_order(guard) then due, reason = behind_older_job(guard, job), 'order' end
  if not due then return nil end
  if guard.action == 'r' then
    guard.over = true
    return nil
  end
  return {guard = guard, action = action or guard.action, due = due, reason = reason}
end

-- The first obstacle in the order written, except that the guard the job waits for is asked first.
local function judge(job, from, waits_for)
  local found = waits_for and obstacle(waits_for, job)
  for index = from, #job.guards do
    if found then break end
    if job.guards[index] ~= waits_for then found = obstacle(job.guards[index], job) end
  end
  return found
end

-- Takes the guards that judge() has just passed. Returns the holder, or '' if no lease was taken, and a
-- letter a guard: `l` leased, `y` counted, `n` nothing to settle; a capital if it had no room.
local function take_guards(job, from, worker, lease_span)
  local holder, letters, taken = '', '', {}
  local function name_holder()
    if holder == '' then holder = table.concat({next_fence(), match(job.id, '^[^+]*'), job.route, worker}, ' ') end
    return holder
  end
  for index = from, #job.guards do
    local guard, letter = job.guards[index], 'n'
    if not (guard.held or taken[guard.resource]) then
      letter = KINDS[guard.kind].take(guard, name_holder, lease_span, job)
      taken[guard.resource] = true
    end
    letters = letters .. (guard.over and string.upper(letter) or letter)
  end
  return holder, letters
end

-- `settlements` is JSON: `[[GUARD, OUTCOME, HOLDER, GRANTED_AT], ...]`, where the outcome is `succeeded`,
-- `failed`, `ended` (neither) or `unused`. Returns `lost`, `tripped` or '' for each.
local function settle_guards(settlements)
  local findings = {}
  for index, item in ipairs(cjson.decode(settlements)) do
    local guard = read_guard(item[1])
    findings[index] = KINDS[guard.kind].settle(guard, item[2], item[3], item[4]) or ''
  end
  return findings
end
