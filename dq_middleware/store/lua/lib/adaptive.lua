-- The working limit of an adaptive rate limit. It exists from a provider's refusal until it is back at the max.
--
-- aWINDOW:KEY  `LOWERED_TO WAITED LOWERED_AT USED_AT MAX`. WAITED is how long jobs have waited for the limit since.
--
-- Each probe that fails costs a hold, so the limit grows as TCP CUBIC's window does. It soon comes close to where the
-- provider refused, reaches that point after PROBE_WINDOWS, and from there grows faster and faster.

local DECREASE, PROBE_WINDOWS = 0.85, 10
local IDLE = 3600 * SECOND
local adaptations = {}

local function adaptation_key(guard)
  return PREFIX .. 'a' .. string.sub(guard.resource, 2)
end

-- A caller's own ticket is out of Redis while its turn is decided.
local function has_waiters(guard)
  if guard.has_ticket then return true end
  return call('EXISTS', PREFIX .. 'line:' .. guard.key, PREFIX .. Key.ROOM .. 'callers:' .. guard.resource) > 0
end

local function read_adaptation(guard)
  local text = call('GET', adaptation_key(guard))
  if not text then return false end
  local lowered_to, waited, lowered_at, used_at, most = match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+)')
  if not lowered_to then return set_key_aside(adaptation_key(guard)) or false end
  return {
    lowered_to = tonumber(lowered_to), waited = tonumber(waited), lowered_at = tonumber(lowered_at),
    max = tonumber(most), is_forgotten = used_at + IDLE <= now and not has_waiters(guard),
  }
end

local function adaptation_of(guard)
  if adaptations[guard.resource] == nil then adaptations[guard.resource] = read_adaptation(guard) end
  local adaptation = adaptations[guard.resource]
  return adaptation and not adaptation.is_forgotten and adaptation
end

local function working_limit(guard)
  local adaptation = adaptation_of(guard)
  if not adaptation then return NEVER end
  local progress = 1 + (adaptation.waited / guard.span / PROBE_WINDOWS - 1) ^ 3
  return floor(min(NEVER, adaptation.lowered_to / DECREASE ^ min(progress, 200)))
end

local function write_adaptation(guard, adaptation, used_at)
  adaptations[guard.resource] = adaptation
  local text = format('%d %d %d %d %d',
    adaptation.lowered_to, adaptation.waited, adaptation.lowered_at, used_at, guard.max)
  call('SET', adaptation_key(guard), text, 'PX', ttl(used_at - now + IDLE + guard.span))
end

-- At each start. `waited` is for how long the working limit has held that start back.
local function raise_limit(guard, waited)
  local adaptation = adaptations[guard.resource]
  if not adaptation then return end
  adaptation.waited = adaptation.waited + waited
  if working_limit(guard) < max(guard.max, guard.ceiling) then return write_adaptation(guard, adaptation, now) end
  adaptations[guard.resource] = false
  call('DEL', adaptation_key(guard))
end

-- A provider has refused the start that was granted at `granted`, when `used` had been counted in the window.
local function lower_limit(guard, granted, used, held_until)
  local adaptation = adaptation_of(guard)
  -- A start from before the last decrease is part of the same burst of refusals.
  if (adaptation and granted <= adaptation.lowered_at) or guard.ceiling == 0 then return end
  -- The refusal may have another cause, so a nearly empty window counts for no more than a halving.
  local lowered_to = max(guard.limit / 2, DECREASE * min(guard.limit, used))
  -- Below one job per window, a lower limit would slow nothing but its own recovery.
  local lowest = min(guard.limit, max(1, guard.ceiling / 1000, min(guard.cost, guard.ceiling / 2)))
  write_adaptation(guard, {lowered_to = floor(max(lowered_to, lowest)), waited = 0, lowered_at = now}, held_until)
end
