-- A rank is `LEVEL THREAD_LEVEL TENANT`: a job's priority on guards, its priority for threads, and its tenant.
-- ENDING is the level of the jobs that a worker is to end, and not to run. It is the lowest.
-- Cancelled jobs have CANCELLED for their thread level, so that they can be counted by their cohorts.
local ranks = {ENDING = -2e12, CANCELLED = -2e12 + 1}

function ranks.encode(job)
  return string.format('%d %d %s', job.level, job.thread_level, job.tenant)
end

function ranks.decode_into(job, rank)
  local level, thread_level, tenant = rank:match('^(%S+) (%S+) (%S+)$')
  job.level, job.thread_level, job.tenant = tonumber(level), tonumber(thread_level), tenant
  return job
end

-- Levels as text that sorts as they do.
function ranks.level_text(level)
  return level == 0 and '2000000000000' or string.format('%013d', level - ranks.ENDING)
end

function ranks.level_of(text)
  return text + ranks.ENDING
end

return ranks
