-- Puts a job to wait for a time. Then it returns to its old place in line.
-- arrival.lua declares the arguments that describe the job. Nothing changes if the room already has it.
--
--arg span  duration

--include base
--include decisions
--include room
--include arrival

local function snooze()
  local job = arrive(1, SECOND)
  if not job then return 'OK' end
  take_in(job)
  job.state, job.at = State.SNOOZING, 0
  for index = #job.guards, 1, -1 do
    if job.guards[index].action == Action.WAIT then job.at = index end
  end
  save_job(job)
  schedule(job.route, '#' .. job.id, now + args.span)
  publish_schedules()
  return 'OK'
end

return earlier_reply() or with_receipt(snooze())
