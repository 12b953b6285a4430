-- Settles a job's guards, and claims the jobs that this lets start. waking.lua has more arguments.
--
--arg settlements  list
--
-- Returns a Woken, and then each claim's message.

--include base
--include guards

local guards, earlier = read_settlements(args.settlements), earlier_reply()
if not earlier and is_quiet(guards) then return {with_receipt(cjson.encode({findings = settle_guards(guards)}))} end

--slow path
--include turns

return earlier and with_messages(earlier) or wake({findings = settle_guards(guards)}, true)
