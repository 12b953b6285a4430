-- Cancels waiting jobs. A worker then skips each, which settles its result and its group.
--
-- ARGV[4]    `cancel`, or `discard` to delete them here and now, for jobs that no worker will serve
-- ARGV[5]    a time: jobs that began to wait after it are left alone          ARGV[6..]  their ids
--
-- Returns a letter a job: `y` done, `r` running, `-` not waiting, or cancelled already.

--include base
--include guards
--include room

local function cancel(job)
  if not job or job.since > tonumber(ARGV[5]) then return '-' end
  -- A claim that has lapsed stays on record until a worker serves the route.
  if job.live and (scheduled(job.route, '#' .. job.id) or 0) > now then return 'r' end
  for _, guard in ipairs(job.guards) do
    if guard.kind == 'u' or guard.kind == 'd' then KINDS[guard.kind].settle(guard, 'ended', job.id) end
  end
  if ARGV[4] == 'discard' then
    remove_job(job)
    return 'y'
  end
  if job.state == 'x' then return '-' end
  end_claim(job)
  leave_line(job)
  job.state = 'x'
  save_job(job)
  schedule(job.route, '#' .. job.id, now)
  return 'y'
end

local function cancel_all()
  allow_writes_when_full()
  local letters = {}
  for index = 6, #ARGV do letters[#letters + 1] = cancel(load_job(ARGV[index])) end
  publish_agendas()
  return table.concat(letters)
end

return earlier_reply() or with_receipt(cancel_all())
