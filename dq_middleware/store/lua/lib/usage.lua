-- How much of a limit is in use, for operators. Nothing here writes.

-- How many jobs wait in a guard's lines; with `place`, only those that were sent before it.
local function count_in_lines(guard, place)
  local count, ending = 0, place and format('%016d', place) or '~'
  for _, head in ipairs(heads(guard.key, guard.variant .. '|')) do
    local prefix = guard.variant .. '|' .. head.route
    count = count + call('ZLEXCOUNT', PREFIX .. 'line:' .. guard.key, '[' .. prefix, '(' .. prefix .. ending)
  end
  return count
end

-- `hold:KEY`, which RetryAfter sets, is no guard but is shown like one.
local function describe_hold(guard, row)
  local ends = tonumber(call('GET', guard.state)) or 0
  if ends > now then row.state, row.room_in = 'held', seconds_until(ends) end
end

-- Returns a Usage. A guard's `max` is 0 if only its resource is known.
local function usage_of(guard)
  local row = {resource = guard.resource, state = 'open', waiting = count_in_lines(guard)}
  local describe = KINDS[guard.kind] and KINDS[guard.kind].describe or describe_hold
  describe(guard, row)
  local pause_ends = control('pause:' .. guard.key)
  if pause_ends then
    row.state, row.room_in = 'paused', pause_ends < NEVER and max(row.room_in or 0, seconds_until(pause_ends)) or nil
  end
  return row
end
