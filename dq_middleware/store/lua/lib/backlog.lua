-- Adds a new job to the back of a lane that exists. In a backlog most jobs need no more than this.
--
--arg lane  text  the id and the identity of the job's lane (lanes.py), or empty

-- Returns the id of the lane's line, or nothing if the job is to take the long way.
local function append_to_lane(is_refused)
  local id, place, message = string.sub(args.lane, 1, 8), args.sent, args.message
  if id == '' or args.claim ~= '' or args.lifetime or message == '' or place > now + SECOND then return nil end
  local lane, digits = get_record(LANES, id), format('%016d', place)
  if not lane or lane.identity ~= string.sub(args.lane, 9) or digits < lane.place then return nil end
  local job = new_job(args.id, args.route, place)
  job.state, job.lane, job.blocked = State.IN_LINE, id, is_refused and now or nil
  job.code, job.marks, job.rules = args.code, args.marks, args.rules
  job.tail = #message <= 512 and '\n' .. message or ''
  set_rank(job, args.rank)

  local tenant, line = job.tenant ~= NONE and tenant_of(job.tenant), not is_pool(lane.line) and get_line(lane.line)
  if is_refused and not line then return nil end
  local count = is_refused and line.jobs or tenant and tenant.jobs or call('HGET', ROOM .. 'waiting', job.route)
  if (tonumber(count) or 0) >= (args.max_waiting or NEVER) or (line and not line.is_long) then return nil end
  if call('HSETNX', ROOM .. 'jobs', job.id, encode_job(job)) == 0 then return nil end

  if job.tail == '' then call('HSET', MESSAGES, job.id, message) end
  call('ZADD', QUEUED, '0', id .. digits .. job.id)
  call('HINCRBY', ROOM .. 'waiting', job.route, '1')
  local age = age_field(job.route, now)
  if call('HINCRBY', ROOM .. 'age-counts', age, '1') == 1 then call('ZADD', ROOM .. 'ages', '0', age) end
  if tenant then
    tenant.jobs, tenant.weight = tenant.jobs + 1, args.weight or tenant.weight
    call('HSET', ROOM .. 'tenants', tenant.id, encode_record(tenant, TENANTS.fields))
  end
  if line then
    line.jobs = line.jobs + 1
    call('HSET', ROOM .. 'lines', line.id, encode_record(line, LINES.fields))
  end
  return lane.line
end
