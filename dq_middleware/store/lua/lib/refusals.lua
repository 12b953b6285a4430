-- What becomes of a lane when a guard refuses its first job.

-- A lane that has changed lines more often than this is losing to newer jobs on each of its keys in turn.
local PATIENT_MOVES = 3

-- Saves the job its part of the guard that it leaves, for as long as it has been going to and fro.
local function save_room(job, lane, line, obstacle)
  local span = min(3600 * SECOND, max(SECOND, now - lane.moved_at))
  local is_known_wait = not KINDS[obstacle.guard.kind].is_exclusive
  if lane.moves <= PATIENT_MOVES or obstacle.reason ~= 'full' or saved_until(line) > now then return end
  for _, guard in ipairs(job.guards) do
    local kind = KINDS[guard.kind]
    -- Between a lock and a rate limit, it costs less to save the start.
    local may_save = kind.has_window or (kind.is_exclusive and (not is_known_wait or lane.moves > 3 * PATIENT_MOVES))
    if guard.resource == line.id and may_save and not (is_known_wait and obstacle.due > now + span) then
      line.saved = format('%d %d %s %s%016d', now + span, max(guard.cost, 1), job.id, lane.level, job.place)
      put_line(line)
    end
  end
end

-- If all the other lanes would only follow, their line sleeps instead, until the job leaves the line that it went to.
local function sleep_behind(line, lane, obstacle)
  local blocker = obstacle.guard
  local is_shared = line.entries > 0 and lane.line == blocker.resource and has_need(line.common, blocker.resource)
  if not (is_shared and blocker.action == Action.WAIT and keeps_order(blocker)) then return end
  local ahead = get_line(lane.line)
  narrow_common(ahead, line.common)
  line.behind, ahead.has_sleepers = ahead.id, true
  put_line(line)
  put_line(ahead)
  schedule(line.id, NEVER)
end

local function refuse(job, lane, line, obstacle)
  local resource = obstacle.guard.resource
  local deadline, blocked = deadline_of(job, obstacle.guard)
  if deadline <= now and obstacle.reason ~= 'paused' then
    job.blocked = blocked
    return send_to_its_end(job)
  end
  if obstacle.reason == 'oversize' then
    local aside = wait_for(job, obstacle)
    return is_outdated(job) and wake_line(get_line(aside.line), now)
  end
  if lane.has_yielded ~= (obstacle.reason == 'order' or nil) then
    lane.has_yielded = obstacle.reason == 'order' or nil
    put_record(LANES, lane)
  end
  if resource == line.id then
    schedule(resource, obstacle.due)
    return note_refusal(lane, job, obstacle)
  end

  local moves, moved_at = (lane.moves or 0) + 1, lane.moved_at or now
  if has_need(lane.needs, resource) then
    move_lane(lane, open_line(resource))
    wake_sleepers(job, line.id)
    note_refusal(lane, job, obstacle)
  else
    -- Without a charge, a long lane whose jobs leave one by one would keep other tenants from their turn.
    if is_pool(line.id) then charge(line, lane.thread_level, lane.tenant, 100, true) end
    lane = wait_for(job, obstacle)
    if string.sub(first_queued(lane), 25) ~= job.id then moves = nil end
  end
  if is_outdated(job) and not is_pool(lane.line) then wake_line(get_line(lane.line), now) end
  if is_pool(line.id) then return end
  if moves then
    lane.moves, lane.moved_at = moves, moved_at
    put_record(LANES, lane)
    save_room(job, lane, line, obstacle)
  end
  sleep_behind(line, lane, obstacle)
end
