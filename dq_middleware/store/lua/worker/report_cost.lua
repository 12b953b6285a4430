-- Corrects what one start has cost a rate limit, and its tenant.
--
--arg rule       json
--arg refunds    json    `{counted_at, cost}` for each part that is taken back
--arg debt       number  what it has cost beyond all that was counted
--arg rank       text    of the job, or empty outside one
--arg is_caller  flag    whether the start was a permit from `acquire`
--
-- Returns the time, at which a debt is counted.
local rate_corrections = require('guards.rate_corrections')
local shares = require('callers.shares')

local ctx = require('call.context').open(args)

local function report()
  local guard = require('guards.rules').decode(args.rule)
  local charge_side = args.is_caller and shares.charge_callers or shares.charge_jobs
  for _, refund in ipairs(args.refunds) do
    rate_corrections.refund(ctx, guard, refund.counted_at, refund.cost)
    shares.charge_tenant(ctx, guard, args.rank, -refund.cost, refund.counted_at)
    charge_side(ctx, guard, -refund.cost)
  end
  if args.debt > 0 then
    rate_corrections.add_debt(ctx, guard, args.debt)
    shares.charge_tenant(ctx, guard, args.rank, args.debt, ctx.now)
    charge_side(ctx, guard, args.debt)
  end
  require('room.changes').write(ctx)
  return string.format('%d', ctx.now)
end

return ctx:earlier_reply() or ctx:write_receipt(report())
