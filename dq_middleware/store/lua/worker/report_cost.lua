-- Corrects what one start has cost a rate limit, and its tenant.
--
--arg rule       json
--arg refunds    json    `{counted_at, cost}` for each part that is taken back
--arg debt       number  what it has cost beyond all that was counted
--arg rank       text    of the job (jobs.lua), or empty outside one
--arg is_caller  flag    whether the start was a permit from `acquire`
--
-- Returns the time, at which a debt is counted.

--include base
--include room
--include operators

local function report()
  local guard = read_guard(args.rule)
  local charge_side = args.is_caller and charge_callers or charge_jobs
  for _, refund in ipairs(args.refunds) do
    rate.refund(guard, refund.counted_at, refund.cost)
    charge_tenant(guard, args.rank, -refund.cost, refund.counted_at)
    charge_side(guard, -refund.cost)
  end
  -- Workers of the first release would otherwise sleep until the estimate has left the window.
  if args.refunds[1] and call('EXISTS', PREFIX .. 'waiting') == 1 then notify_key(guard.key) end
  if args.debt > 0 then
    rate.add_debt(guard, args.debt)
    charge_tenant(guard, args.rank, args.debt)
    charge_side(guard, args.debt)
  end
  write_room()
  return int(now)
end

return earlier_reply() or with_receipt(report())
