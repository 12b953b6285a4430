-- Asks workers to interrupt a job, or to drop it when it arrives.
--
--arg id      text
--arg record  text      says who asks, and why
--arg most    number    how many requests may be in force
--arg span    duration  and for how long
--
-- Returns the number of the notice, or `full`. To drop an older request would let its job run.

--writes
--include base
--include records
--include schedule
--include history
--include notices

local function request()
  allow_writes_when_full()
  local order = select(2, log_keys(Key.CANCELS))
  local is_full = call('ZCOUNT', order, '(' .. int(now - args.span), '+inf') >= args.most
  if is_full and not call('ZSCORE', order, args.id) then return 'full' end
  call('DEL', ROOM .. 'interrupting:' .. args.id)
  local number = give_notice()
  add_to_log(Key.CANCELS, args.id, args.record, number)
  trim_log(Key.CANCELS, args.most, args.span)
  return number
end

return earlier_reply() or with_receipt(request())
