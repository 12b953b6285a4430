-- Moves some of a route's jobs from the first release's waiting room into this one, each line from its front.
-- A job that a worker of that release is running stays.
--
--arg route  text
--
-- Returns how many it has moved.

--include base
--include room
--include format_1

local MOST_JOBS, MOST_BYTES = 25, 262144
local route, moved, bytes = args.route, 0, 0
local agenda = PREFIX .. 'agenda:' .. route

-- Returns whether the job stays. If its record cannot be read, a worker works out its guards again.
local function move(id)
  local job, damaged = get_format_1_job(id)
  if damaged then
    set_aside('jobs', id, damaged)
    job = new_job(id, route, now)
    job.tail, job.old = match(damaged, '\nz.*$') or '', {}
    if format_1_message(job) == '' then return call('HDEL', PREFIX .. 'jobs', id) and false end
  end
  if not job or job.old.is_claimed then return job ~= nil end
  moved, bytes = moved + 1, bytes + (job.tail == '' and call('HSTRLEN', PREFIX .. 'messages', id) or 0)
  adopt(job)
  return false
end

local function is_full()
  return moved >= MOST_JOBS or bytes >= MOST_BYTES
end

local function move_item(item)
  local variant, key = match(item, '^(%w+):(.*)$')
  if not variant then
    if string.sub(item, 1, 1) ~= '#' or not move(string.sub(item, 2)) then call('ZREM', agenda, item) end
    return
  end
  local prefix = variant .. '|' .. route
  for _, member in ipairs(members_with(PREFIX .. 'line:' .. key, prefix, int(MOST_JOBS))) do
    if is_full() then break end
    if not move(string.sub(member, #prefix + 17)) then call('ZREM', PREFIX .. 'line:' .. key, member) end
  end
  close_format_1_line(route, variant, key)
  -- Lines take turns, so that a long one keeps no other from its room.
  call('ZADD', agenda, 'XX', int(now), item)
end

allow_writes_when_full()
local staying = 0
while not is_full() and staying < 250 do
  local item = call('ZRANGE', agenda, int(staying), int(staying))[1]
  if not item then break end
  local before = moved
  move_item(item)
  if moved == before and call('ZSCORE', agenda, item) then staying = staying + 1 end
end
close_format_1_route(route)
write_room()
return moved
