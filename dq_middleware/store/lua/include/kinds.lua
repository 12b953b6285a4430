-- Reads, takes and settles guards, where no job waits for them. guards.lua adds the rest.
-- A guard arrives as `[KIND, ACTION, KEY, MAX_WAIT, MAX, SPAN, COST, EXTRA]`; rules.py writes them.

--include controls
--include rate
--include lease
--include throttle

local KINDS = {r = rate, l = lease, c = lease, t = throttle}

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

-- Redis builds every function of a script on each call, and for most jobs that would cost more than deciding
-- them. So admit.lua and release.lua return early if this is true, before they include the waiting room.
local function is_quiet(guards)
  local keys = {CONTROLS}
  for index, guard in ipairs(guards) do
    if not KINDS[guard.kind] then return false end
    keys[index + 1] = V .. 'line:' .. guard.key
  end
  if call('EXISTS', unpack(keys)) > 0 then return false end
  has_controls = false
  return true
end

-- Takes the guards that have just been checked. Returns the holder, or '' if no lease was taken, and a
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
-- `failed`, `ended` (neither) or `unused`.
local function read_settlements(settlements)
  local guards = cjson.decode(settlements)
  for index, item in ipairs(guards) do
    guards[index] = read_guard(item[1])
    guards[index].settlement = item
  end
  return guards
end

-- Returns `lost`, `tripped` or '' for each.
local function settle_guards(guards)
  local findings = {}
  for index, guard in ipairs(guards) do
    findings[index] = KINDS[guard.kind].settle(guard, unpack(guard.settlement, 2, 4)) or ''
  end
  return findings
end
