-- Describes jobs in the waiting room.
--
-- ARGV[4]    `why` to add what holds each job up, or `whole` for large messages too          ARGV[5..]  their ids
--
-- Returns a JSON list with a row for each that the room has, then their messages (empty for a large one).
-- Spans are seconds. `starts_in` is an estimate, and is missing if it depends on how long other jobs run.

--include base
--include guards
--include room
--include usage

local LARGEST_MESSAGE_SHOWN = 2048

-- A line may sleep behind another, so those ahead for one guard can be in the line of any of the job's guards.
local function jobs_ahead_for(guard, job)
  local ahead, seen = 0, {}
  for _, other in ipairs(job.guards) do
    local head = not seen[other.resource] and head_of(other, job.route)
    local needs_it = head and string.find(common_resources(other, head), ' ' .. guard.resource .. ' ', 1, true)
    if needs_it or (other.resource == guard.resource and not seen[other.resource]) then
      ahead = ahead + count_in_lines(other, job.place)
    end
    seen[other.resource] = true
  end
  return ahead
end

-- Supposes that the jobs ahead cost what this one does, and that the limit stays as it is.
local function seconds_until_rate_admits(guard, ahead)
  local cost, span = guard.cost, rate_span(guard) / SECOND
  if cost == 0 or cost > guard.limit then return seconds_until(rate.check(guard) or now) end
  if guard.extra == 1 then return seconds_until(rate.check(guard) or now) + ahead * span * cost / guard.limit end
  local a_window = floor(guard.limit / cost)
  guard.cost = (ahead % a_window + 1) * cost
  return seconds_until(rate.check(guard) or now) + floor(ahead / a_window) * span
end

local function explain(job, row)
  local due = scheduled(job.route, '#' .. job.id) or NEVER
  local starts_in = job.state == 's' and seconds_until(due) or 0
  row.limits = {}
  for index, guard in ipairs(job.guards) do
    local usage = usage_of(guard)
    row.limits[index] = usage
    local wait = usage.room_in
    local waits = guard.action == 'w' or usage.state == 'paused' or (KINDS[guard.kind] == lease and is_piled_up(job))
    if guard.kind == 'u' or guard.action == 'r' or not waits then
      wait = 0
    elseif guard.kind == 'r' and (wait or usage.state ~= 'paused') then
      local paused_for = seconds_until(control('pause:' .. guard.key) or now)
      wait = paused_for + seconds_until_rate_admits(guard, jobs_ahead_for(guard, job))
    elseif usage.state == 'open' then
      wait = (guard.kind == 'd' or job.state ~= 'w' or count_in_lines(guard, job.place) == 0) and 0 or nil
    end
    starts_in = starts_in and wait and max(starts_in, wait)
  end

  if job.state == 'w' then
    local guard = job.guards[job.at]
    row.place, row.gives_up_in = count_in_lines(guard, job.place) + 1, due < NEVER and seconds_until(due) or nil
    due = scheduled(job.route, guard.resource) or NEVER
  end
  local pause_ends = control('actor:' .. actor_of(job.route))
  row.is_actor_paused = pause_ends ~= nil
  row.overdue = not pause_ends and max(0, now - due) / SECOND or 0
  if starts_in and (pause_ends or 0) < NEVER then row.starts_in = starts_in + seconds_until(pause_ends or now) end
end

local rows, reply = {}, {}
for index = 5, #ARGV do
  local job = load_job(ARGV[index])
  if job then
    local is_claimed = job.live and (scheduled(job.route, '#' .. job.id) or 0) > now
    local row = {
      id = job.id, route = job.route, state = job.state, is_claimed = is_claimed, waited = (now - job.since) / SECOND,
      resource = job.state == 'w' and job.guards[job.at].resource or nil,
    }
    if ARGV[4] == 'why' then explain(job, row) end
    local is_shown = ARGV[4] == 'whole' or message_size(job) <= LARGEST_MESSAGE_SHOWN
    rows[#rows + 1] = row
    reply[#rows + 1] = is_shown and message_of(job.id) or ''
  end
end
reply[1] = cjson.encode(rows)
return reply
