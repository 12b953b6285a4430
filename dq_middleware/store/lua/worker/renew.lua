-- Renews a worker's leases and claims.
--
--arg leases    list      `{rule, holder, span}` for each
--arg claims    json      `{id, token}` for each
--arg lease     duration  for the claims
--
-- Returns a list that says of each lease whether it was renewed.

--include base
--include room

allow_writes_when_full()
write_pulse(true)
drop_lapsed_leases()

local renewed = {}
for index, item in ipairs(args.leases) do
  local guard = read_guard(item.rule)
  renewed[index] = holds_lease(guard, item.holder)
  if renewed[index] then set_lease(guard, item.holder, item.span) end
end

for _, claim in ipairs(args.claims) do
  local job = get_job(claim.id)
  if job and job.live and job.claim == claim.token then
    schedule('#' .. job.id, now + args.lease)
    -- A job that outruns its estimate is expected to take as long again, which counts against its tenant at once.
    local elapsed = now - match(job.claim, '^%d+')
    local is_long = job.tenant ~= NONE and job.estimate > 0 and elapsed > args.lease / 6
    if is_long and job.estimate < elapsed + args.lease / 2 then
      charge_running_time(job, floor(2 * elapsed + args.lease))
      put_record(JOBS, job)
    end
  end
end
write_room()
return cjson.encode(renewed)
