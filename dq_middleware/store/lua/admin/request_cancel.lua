-- Asks workers to interrupt a job, or to drop it when it arrives.
--
--arg id      text
--arg record  text      says who asks, and why
--arg most    number    how many requests may be in force
--arg span    duration  and for how long
--
-- Returns the number of the notice, or `full`. To drop an older request would let its job run.
--writes
local history = require('logs.history')
local CANCELS = require('constants.Key').CANCELS

local ctx = require('call.context').open(args)

local function request()
  ctx:allow_writes_when_full()
  local order = select(2, history.keys_of(CANCELS))
  local is_full = ctx:call('ZCOUNT', order, string.format('(%d', ctx.now - args.span), '+inf') >= args.most
  if is_full and not history.is_cancel_requested(ctx, args.id) then return 'full' end
  ctx:call('DEL', 'interrupting:' .. args.id)
  local number = require('controls.notices').give(ctx)
  history.add(ctx, CANCELS, args.id, args.record, number)
  history.trim(ctx, CANCELS, args.most, args.span)
  return number
end

return ctx:earlier_reply() or ctx:write_receipt(request())
