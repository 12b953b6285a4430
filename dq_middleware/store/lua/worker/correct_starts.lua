-- Moves starts in rate limits' logs to when they really happened, for jobs that were slow to begin.
--
--arg limits  json  for each, its `rule`, and a sorted list for each field of LateStart
local ctx = require('call.context').open(args)
if ctx:earlier_reply() then return 'OK' end

for _, limit in ipairs(args.limits) do
  local starts = {}
  for index, granted in ipairs(limit.granted_at) do
    starts[index] = math.max(granted, math.min(limit.by_grant[index], ctx.now + limit.from_now[index]))
  end
  local guard = require('guards.rules').decode(limit.rule)
  require('guards.rate_corrections').move_starts(ctx, guard, limit.granted_at, starts)
end
return ctx:write_receipt('OK')
