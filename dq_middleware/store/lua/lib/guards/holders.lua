-- The holder of a lease is `FENCE JOB_ID ROUTE WORKER`. For a permit from `acquire`, JOB_ID ends in `+acquire`.
local holders = {}

local CALLER_SUFFIX = '+acquire'

function holders.take_new(ctx, job)
  local id = job.id:match('^[^+]*') .. (job.is_caller and CALLER_SUFFIX or '')
  return ctx:take_fence() .. ' ' .. id .. ' ' .. job.route .. ' ' .. ctx.args.worker
end

-- The fence is the time at which the lease was taken.
function holders.decode(holder)
  local fence, job_id, route, worker = holder:match('^(%d+) (%S+) (%S+) (%S+)$')
  return {taken_at = tonumber(fence), job_id = job_id, route = route, worker = worker}
end

function holders.is_caller(holder)
  return holder:find(CALLER_SUFFIX .. ' ', 1, true) ~= nil
end

return holders
