-- Renews a worker's leases and claims.
--
--arg leases    list      `{rule, holder, span}` for each
--arg claims    json      `{id, token}` for each
--arg lease     duration  for the claims
--
-- Returns a list that says of each lease whether it was renewed.
local claims = require('room.claims')
local jobs = require('room.jobs')
local leases = require('guards.leases')

local ctx = require('call.context').open(args)
ctx:allow_writes_when_full()
require('guards.silences').write_pulse(ctx, true)
require('guards.lease_listing').drop_lapsed(ctx)

local renewed = {}
for index, item in ipairs(args.leases) do
  local guard = require('guards.rules').decode(item.rule)
  renewed[index] = leases.is_live(ctx, guard, item.holder)
  if renewed[index] then leases.write(ctx, guard, item.holder, item.span) end
end
for _, claim in ipairs(args.claims) do
  local job = jobs.get(ctx, claim.id)
  if job and job.is_claimed and job.claim == claim.token then
    claims.set(ctx, job, ctx.now + args.lease)
    if require('room.running_time').charge_overrun(ctx, job, args.lease) then jobs.put(ctx, job) end
  end
end
require('room.changes').write(ctx)
return cjson.encode(renewed)
