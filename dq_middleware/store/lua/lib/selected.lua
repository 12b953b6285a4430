-- Gets the waiting jobs that an operator has chosen, from either waiting room.
--
--arg until_at  number  jobs that began to wait after this time are left alone

--include room
--include format_1

-- Returns the job, which is now in this room. For one that a worker has, it returns nothing and then true.
local function selected_job(id)
  local job = get_job(id) or get_format_1_job(id)
  if not job or job.since > args.until_at then return nil end
  if job.old and job.old.is_claimed or is_claimed(job) then return nil, true end
  if not job.old then return job end
  local route = job.route
  job = adopt(job)
  close_format_1_route(route)
  return job
end
