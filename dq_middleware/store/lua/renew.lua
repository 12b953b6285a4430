-- Renews a worker's leases and claims.
--
-- ARGV[4]  JSON [[GUARD, HOLDER, SPAN], ...]
-- ARGV[5]  JSON [[JOB_ID, CLAIM], ...]          ARGV[6]  the claims' span
-- ARGV[7]  `restore` just after the namespace has moved to another node, when no worker could renew or take a lease
--
-- Returns a digit for each lease: 1 renewed, 0 lost.

--include base
--include guards
--include room

-- A script that begins by deleting may go on writing when Redis is full.
call('ZREMRANGEBYSCORE', HELD, '-inf', int(now))

local renewed = {}
for index, item in ipairs(cjson.decode(ARGV[4])) do
  local guard, holder = read_guard(item[1]), item[2]
  local is_live = holds_lease(guard, holder)
    or ARGV[7] == 'restore' and not leases_full(guard, guard.kind == 't' and 1 or guard.max)
  renewed[index] = is_live and '1' or '0'
  if renewed[index] == '1' then set_lease(guard, holder, item[3]) end
end

for _, item in ipairs(cjson.decode(ARGV[5])) do
  local job = load_job(item[1])
  if job and job.live and job.claim == item[2] then start_claim(job, job.claim, tonumber(ARGV[6])) end
end
publish_agendas()
return table.concat(renewed)
