-- Reads, takes and settles guards, where no job waits for them. decisions.lua adds the rest.
--
-- Each kind has a file in guards/, with a table that is named after it:
--
--   check(guard, job)         Returns nothing if there is room. Else returns when to look again, and may return an
--                             action that replaces the guard's own. It leaves `guard.reserved` free for others.
--   take(guard, job, holder)  Follows a check that passed. Returns what it took, as `Taken` in replies.py has it.
--   settle(guard, settlement) Undoes or ends that. May return a finding.
--   describe(guard, row)      Fills in a row for operators (usage.lua).
--   cause(guard)              May be there, to give the failure that has closed the guard, as it was settled.
--   keeps_order               If true, a job does not pass an older one that waits for the guard.
--   finish()                  May be there, to write what `take` has put off for the later jobs of one call.
--
-- The table also gets the traits that core/kinds.py gives the kind. Write each function as `function KIND.NAME`, even
-- if it only calls another, so that a script that does not need it can leave it out.

local KINDS = {}

-- Whether an operator has cancelled a job that was not in the waiting room. A worker may not have it yet.
local function is_cancel_requested(id)
  return call('ZSCORE', PREFIX .. Key.ROOM .. 'log-order:' .. Key.CANCELS, id) ~= false
end

--include controls
--include leases
--kinds at_start

-- `rule` is a list, as `Rule.encode` writes it.
local function read_guard(rule)
  local kind, action, key, max_wait, limit, span, cost, extra, looked_up = unpack(rule)
  local variant = KINDS[kind] and KINDS[kind].has_window and kind .. int(span) or kind
  local resource = variant .. ':' .. key
  return {
    kind = kind, action = action, key = key, max_wait = max_wait or 0, max = limit or 0, span = span or 0,
    cost = cost or 0, extra = extra or 0, variant = variant, resource = resource, state = PREFIX .. resource,
    is_looked_up = looked_up == 1,
  }
end

-- The job has already passed the guards before index `from`, and never blocks on what they hold.
local function read_guards(rules, from)
  local guards, held = cjson.decode(rules), {}
  for index, rule in ipairs(guards) do
    local guard = read_guard(rule)
    guards[index], guard.index, guard.held = guard, index, held[guard.resource]
    if index < from and (guard.action ~= Action.RUN or KINDS[guard.kind].has_window) then
      held[guard.resource] = true
    end
  end
  return guards
end

-- Whether nobody waits for these guards. If so, admit.lua and release.lua need not include the waiting room.
local function is_quiet(guards, other_key)
  local keys = {CONTROLS, other_key}
  for _, guard in ipairs(guards) do
    if not KINDS[guard.kind] then return false end
    keys[#keys + 1] = PREFIX .. 'line:' .. guard.key
    if has_callers then keys[#keys + 1] = PREFIX .. Key.ROOM .. 'tickets:' .. guard.resource end
    -- A job that waits for another guard must hear of this one's max.
    if guard.is_looked_up and other_key then keys[#keys + 1] = PREFIX .. Key.ROOM .. 'jobs' end
  end
  local found = call('EXISTS', unpack(keys))
  if found == 0 then has_controls = false end
  return found == 0 or found == 1 and any_controls()
end

-- Takes the guards that have just been checked, for the worker in `args`. Returns a Grant.
local function take_guards(job, from)
  local grant, is_taken = {granted_at = int(now), holder = '', taken = {}, over_limit = {}}, {}
  local function holder()
    if grant.holder == '' then
      local id = match(job.id, '^[^+]*') .. (job.is_caller and CALLER_SUFFIX or '')
      grant.holder = table.concat({next_fence(), id, job.route, args.worker}, ' ')
    end
    return grant.holder
  end
  for index = from, #job.guards do
    local guard, taken = job.guards[index], 'nothing'
    if not (guard.held or is_taken[guard.resource]) then
      taken, is_taken[guard.resource] = KINDS[guard.kind].take(guard, job, holder), true
    end
    grant.taken[index - from + 1], grant.over_limit[index - from + 1] = taken, guard.is_over_limit == true
    grant.is_watched = grant.is_watched or guard.is_watched or nil
  end
  return grant
end

-- Each settlement is as rules.py writes it.
local function read_settlements(settlements)
  local guards = {}
  for index, settlement in ipairs(settlements) do
    guards[index] = read_guard(settlement.rule)
    guards[index].settlement = settlement
  end
  return guards
end

-- Without callers.lua, which replaces it, nobody waits for the guard.
local function note_settlement() end

-- Returns a finding for each.
local function settle_guards(guards)
  local findings = {}
  for index, guard in ipairs(guards) do
    findings[index] = KINDS[guard.kind].settle(guard, guard.settlement) or ''
    note_settlement(guard)
  end
  return findings
end
