-- Cancels waiting jobs. A worker then skips each, which settles its result and its group.
--
--arg ids       json
--arg until_at  number  jobs that began to wait after this time are left alone
--arg discards  flag    whether to delete them here and now, for jobs that no worker will serve
--
-- Returns a Cancellation.

--include base
--include decisions
--include room

local function cancel(job)
  if not job or job.since > args.until_at then return nil end
  -- A claim that has lapsed stays on record until a worker serves the route.
  if job.live and (scheduled(job.route, '#' .. job.id) or 0) > now then return 'running' end
  for _, guard in ipairs(job.guards) do
    if KINDS[guard.kind].acts_at_send then KINDS[guard.kind].settle(guard, {ending = 'ended', holder = job.id}) end
  end
  if args.discards then
    remove_job(job)
    return 'ended'
  end
  if job.state == State.CANCELLED then return nil end
  end_claim(job)
  leave_line(job)
  job.state = State.CANCELLED
  save_job(job)
  schedule(job.route, '#' .. job.id, now)
  return 'ended'
end

local function cancel_all()
  allow_writes_when_full()
  local counts = {ended = 0, running = 0}
  for _, id in ipairs(args.ids) do
    local result = cancel(load_job(id))
    if result then counts[result] = counts[result] + 1 end
  end
  publish_schedules()
  return cjson.encode(counts)
end

return earlier_reply() or with_receipt(cancel_all())
