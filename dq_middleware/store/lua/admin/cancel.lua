-- Cancels waiting jobs. A worker then skips each, which settles its result and its group.
--
--arg ids       json
--arg until_at  number  jobs that began to wait after this time are left alone
--arg discards  flag    whether to delete them here and now, for jobs that no worker will serve
--
-- Returns a Cancellation.

--include base
--include room
--include format_1

local function cancel(id)
  local job = get_job(id) or get_format_1_job(id)
  if not job or job.since > args.until_at then return nil end
  -- A claim that has lapsed stays on record until a worker looks at it.
  if job.old and job.old.is_claimed or job.live and (scheduled('#' .. id) or 0) > now then return 'running' end
  if job.old then
    local route = job.route
    job = adopt(job)
    close_format_1_route(route)
    if not job then return nil end
  end
  for _, guard in ipairs(job.guards) do
    if KINDS[guard.kind].acts_at_send then KINDS[guard.kind].settle(guard, {ending = 'ended', holder = job.id}) end
  end
  if args.discards then
    remove_job(job)
    return 'ended'
  end
  if has_mark(job, Mark.CANCELLED) then return nil end
  add_mark(job, Mark.CANCELLED)
  return_to_line(job)
  return 'ended'
end

local function cancel_all()
  allow_writes_when_full()
  local counts = {ended = 0, running = 0}
  for _, id in ipairs(args.ids) do
    local result = cancel(id)
    if result then counts[result] = counts[result] + 1 end
  end
  write_room()
  return cjson.encode(counts)
end

return earlier_reply() or with_receipt(cancel_all())
