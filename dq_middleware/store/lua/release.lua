-- Settles a job's guards, and claims the jobs of its route that this lets start.
--
-- ARGV[4]  settlements (kinds.lua)     ARGV[5]  the job's route
-- ARGV[6]  the worker's name            ARGV[7]  the lease          ARGV[8]  the most jobs to claim
--
-- Returns JSON [CLAIMS, TIME_UNTIL_DUE, NOW, FINDINGS], then each claim's message.

--include base
--include kinds

local guards, route = read_settlements(ARGV[4]), ARGV[5]
local reply = earlier_reply()
if not reply and is_quiet(guards) then
  return {with_receipt(cjson.encode({{}, int(NEVER), int(now), settle_guards(guards)}))}
end

--include guards
--include room
--include waking

local function release()
  local findings = settle_guards(guards)
  local routes = touched_routes[route] and {route} or {}
  local claims, wait = wake_routes(routes, ARGV[6], tonumber(ARGV[7]), tonumber(ARGV[8]))
  publish_agendas()
  return {claims, wait, int(now), findings}
end

return with_messages(reply or with_receipt(cjson.encode(release())))
