-- How much of a limit is in use, and who waits for it, for operators. Nothing here writes.

--include decisions
--include format_1

-- The most lanes that one description reads.
local LANES_READ = 100

-- How many jobs wait for a guard in format 1, and the id of one. With `place`, only those that were sent before it.
local function count_in_format_1(guard, place)
  local key, prefix, count, id = PREFIX .. 'line:' .. guard.key, guard.variant .. '|', 0, nil
  local member = members_with(key, prefix, '1')[1]
  while member do
    local line = string.sub(member, 1, #prefix + 10)
    if line ~= prefix .. Key.ANY_ROUTE then
      count = count + call('ZLEXCOUNT', key, '[' .. line, '(' .. line .. (place and format('%016d', place) or '~'))
      id = id or string.sub(member, #line + 17)
    end
    member = call('ZRANGEBYLEX', key, '(' .. line .. '~', '(' .. prefix .. '~', 'LIMIT', '0', '1')[1]
  end
  return count, id
end

local function add_lanes(lanes, line_id)
  for _, member in ipairs(entries_with(line_id .. ' ', int(LANES_READ))) do
    local _, _, kind, _, id = parse_entry(member)
    local lane = kind == '1' and #lanes < LANES_READ and get_lane(id)
    if lane then lanes[#lanes + 1] = lane end
  end
  return lanes
end

local function pooled_lanes()
  if not POOLS.lanes then
    POOLS.lanes = {}
    for id in pairs(get_all_records(POOLS)) do
      if #POOLS.lanes < LANES_READ then add_lanes(POOLS.lanes, id) end
    end
  end
  return POOLS.lanes
end

-- Some of the lanes that need a resource: those in its line, those that wait for a thread, and the oversize ones.
local function lanes_for(resource)
  local lanes = add_lanes({}, resource)
  for _, lane in ipairs(pooled_lanes()) do
    if has_need(lane.needs, resource) then lanes[#lanes + 1] = lane end
  end
  return match(resource, '^' .. Kind.RATE) and add_lanes(lanes, oversize_line(resource)) or lanes
end

-- A job that needs the resource, if one waits.
local function any_job_for(guard)
  local lane = lanes_for(guard.resource)[1]
  local job = lane and get_job(string.sub(first_queued(lane) or '', 25))
  return job or get_format_1_job(select(2, count_in_format_1(guard)) or '')
end

-- `hold:KEY`, which RetryAfter sets, is no guard but is shown like one.
local function describe_hold(guard, row)
  local ends = tonumber(call('GET', guard.state)) or 0
  if ends > now then row.state, row.room_in = 'held', seconds_until(ends) end
end

local function describe_order(guard, row)
  row.waiting = call('ZLEXCOUNT', ORDERS, '[' .. guard.key .. ' ', '(' .. guard.key .. '!')
  row.owner = match(call('HGET', ORDER_HOLDS, guard.key) or '', '%S+$')
  if row.owner then row.state = 'held' end
  if not row.owner and row.waiting > 0 then row.owner, row.waiting = first_in_order(guard.key), row.waiting - 1 end
end

local function describe_paused_tenant(guard, row)
  local ends, line = tenant_pause(guard.key), get_line(guard.resource)
  row.state, row.waiting = ends and 'paused' or 'open', line and line.jobs or 0
  row.room_in = ends and ends < NEVER and seconds_until(ends) or nil
  return row
end

local function first_wait(lane)
  local job = get_job(string.sub(first_queued(lane) or '', 25))
  return job and max(0, now - job.since) / SECOND or 0
end

local function describe_waiting(guard, row, with_waits)
  local line, by_name = get_line(guard.resource), {}
  local oversize = guard.kind == Kind.RATE and get_line(oversize_line(guard.resource))
  row.waiting = (line and line.jobs or 0) + (oversize and oversize.jobs or 0) + count_in_format_1(guard)
  row.tenants = {}
  for _, lane in ipairs(lanes_for(guard.resource)) do
    if oversize and lane.line == oversize.id then break end
    local size, name = lane_size(lane), lane.level .. lane.tenant
    if is_pool(lane.line) then row.waiting = row.waiting + size end
    if not by_name[name] then
      local weight = tenant_of(lane.tenant).weight
      by_name[name] = {name = lane.tenant, weight = weight, level = lane.level - 2e12, waiting = 0}
      row.tenants[#row.tenants + 1] = by_name[name]
    end
    by_name[name].waiting = by_name[name].waiting + size
    if with_waits then by_name[name].waited = max(by_name[name].waited or 0, first_wait(lane)) end
  end
  row.has_more_tenants = line and line.entries > LANES_READ or nil
end

-- Returns a Usage. A guard's `max` is 0 if only its resource is known.
local function usage_of(guard, with_waits)
  local row = {resource = guard.resource, state = 'open', waiting = 0}
  if guard.kind == 'tenant' then return describe_paused_tenant(guard, row) end
  if KINDS[guard.kind] then
    describe_waiting(guard, row, with_waits)
    row.waiting_callers = count_callers(guard.resource)
    KINDS[guard.kind].describe(guard, row)
  else
    (guard.kind == 'order' and describe_order or describe_hold)(guard, row)
  end
  local pause_ends = key_pause(guard.key)
  if pause_ends then
    row.state, row.room_in = 'paused', pause_ends < NEVER and max(row.room_in or 0, seconds_until(pause_ends)) or nil
  end
  return row
end
