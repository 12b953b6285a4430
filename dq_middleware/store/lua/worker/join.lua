-- Takes a job straight into the waiting room. With a claim, it is the retry of a job that the room has.
-- arrival.lua declares the arguments that describe the job.
--
--arg weight       number    of its tenant
--arg order        text      `c` or `h` (orders.lua) and then its InOrder key, or empty
--arg names        list      `[id, name]` for its queue and actor, the first time
--arg delay        duration
--arg max_waiting  number    the most jobs that its tenant may have, if that is to be checked
--arg until_at     number    when the sender stops waiting. A Redis that was frozen gets to the call later, when the
--                           sender has raised an error or has sent the job through the broker.
--
-- Returns `joined`, `elsewhere` if the room has it already, `crowded`, or the time if that is too late.

--include base
--include room
--include arrival
--include aliases
--include backlog

local earlier = earlier_reply() or now > (args.until_at or NEVER) and int(now)
if earlier or (not args.names[1] and append_to_lane(false)) then return earlier or with_receipt('joined') end

--slow path

-- Jobs without a tenant count by actor.
local function is_crowded(job)
  local count = job.tenant ~= NONE and tenant_of(job.tenant).jobs or call('HGET', ROOM .. 'waiting', job.route)
  return (tonumber(count) or 0) >= args.max_waiting
end

local function join()
  local job = arrive()
  if not job then return 'elsewhere' end
  if job.is_new and args.max_waiting and is_crowded(job) then return 'crowded' end
  set_rules(job, args.rules)
  take_in(job)
  if not job.is_new then
    count_for_tenant(job.tenant, -1)
    if args.rank ~= '' then set_rank(job, args.rank) end
    job.sent, job.since, job.blocked, job.deaths, job.crashes = args.sent, now, nil, 0, 0
  end
  count_for_tenant(job.tenant, 1, args.weight)
  record_maxima(job.guards)
  if job.order == NONE and args.order ~= '' then
    job.order = string.sub(args.order, 1, 1) .. '0000000000000000' .. string.sub(args.order, 2)
  end
  if args.delay > 0 or not job.is_new then job.place = max(args.sent, now + args.delay) end
  if args.delay > 0 then
    job.state = State.DELAYED
    schedule('#' .. job.id, job.place)
  else
    take_position(job)
  end
  for _, pair in ipairs(args.names) do record_name(pair[1], pair[2]) end
  if args.names[1] then call('PEXPIRE', NAMES, ttl(90 * DAY)) end
  write_room()
  return 'joined'
end

return with_receipt(join())
