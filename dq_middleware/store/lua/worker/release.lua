-- Settles a job's guards, and claims the jobs of its route that this lets start.
--
--arg settlements   list
--arg route         text      of the job
--arg worker        text
--arg lease         duration
--arg free_threads  number    the most jobs to claim
--
-- Returns a Woken, and then each claim's message.

--include base
--include guards

local guards, earlier = read_settlements(args.settlements), earlier_reply()
if not earlier and is_quiet(guards) then return {with_receipt(cjson.encode({findings = settle_guards(guards)}))} end

--slow path
--include decisions
--include room
--include waking

if earlier then return with_messages(earlier) end
local findings = settle_guards(guards)
local claims, due = wake_routes(touched_routes[args.route] and {args.route} or {})
publish_schedules()
local reply = cjson.encode({findings = findings, claims = claims, seconds_until_due = seconds_until(due)})
return with_messages(with_receipt(reply), claims)
