-- Puts a job to wait for a time. Then it returns to its old place in line.
--
-- ARGV[4..9]  the job (arrival.lua)
-- ARGV[10]    how long
-- ARGV[11..]  more of the job (arrival.lua)
--
-- Returns `wait`, or `elsewhere` if the room already has this job.

--include base
--include guards
--include room
--include arrival

local function snooze()
  local job = arrive(1, SECOND)
  if not job then return 'elsewhere' end
  take_in(job)
  job.state, job.at = 's', 0
  for index = #job.guards, 1, -1 do
    if job.guards[index].action == 'w' then job.at = index end
  end
  save_job(job)
  schedule(job.route, '#' .. job.id, now + tonumber(ARGV[10]))
  publish_agendas()
  return 'wait'
end

return earlier_reply() or with_receipt(snooze())
