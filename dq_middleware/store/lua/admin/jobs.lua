-- Describes jobs in the waiting room.
--
--arg ids        json  of the jobs
--arg explains   flag  whether to add what holds each job up
--arg any_size   flag  whether to return large messages too
--
-- Returns a list with a JobRow for each job that the room has, and then their messages (empty for a large one).

--include base
--include decisions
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

local function explain(job, row)
  local due = scheduled(job.route, '#' .. job.id) or NEVER
  local starts_in = job.state == State.SNOOZING and seconds_until(due) or 0
  row.limits = {}
  for index, guard in ipairs(job.guards) do
    local kind, usage = KINDS[guard.kind], usage_of(guard)
    row.limits[index] = usage
    local wait = usage.room_in
    local waits = guard.action == Action.WAIT or usage.state == 'paused' or (kind.is_exclusive and is_piled_up(job))
    if guard.kind == Kind.DEDUPLICATE or guard.action == Action.RUN or not waits then
      wait = 0
    elseif kind.estimate and (wait or usage.state ~= 'paused') then
      local paused_for = seconds_until(control('pause:' .. guard.key) or now)
      wait = paused_for + kind.estimate(guard, jobs_ahead_for(guard, job))
    elseif usage.state == 'open' then
      local is_first = job.state ~= State.IN_LINE or count_in_lines(guard, job.place) == 0
      wait = (guard.kind == Kind.DEBOUNCE or is_first) and 0 or nil
    end
    starts_in = starts_in and wait and max(starts_in, wait)
  end

  if job.state == State.IN_LINE then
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
for _, id in ipairs(args.ids) do
  local job = load_job(id)
  if job then
    local is_claimed = job.live and (scheduled(job.route, '#' .. job.id) or 0) > now
    local row = {
      id = job.id, route = job.route, state = job.state, is_claimed = is_claimed, waited = (now - job.since) / SECOND,
      resource = job.state == State.IN_LINE and job.guards[job.at].resource or nil,
    }
    if args.explains then explain(job, row) end
    local is_shown = args.any_size or message_size(job) <= LARGEST_MESSAGE_SHOWN
    rows[#rows + 1] = row
    reply[#rows + 1] = is_shown and message_of(job.id) or ''
  end
end
reply[1] = cjson.encode(rows)
return reply
