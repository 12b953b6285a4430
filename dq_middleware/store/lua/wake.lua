-- Ends a worker's claim on one woken job, if it names one, and claims jobs that can start.
--
-- ARGV[4]  the queue and actor ids that the worker serves, with a space on both sides of each
-- ARGV[5]  the worker's name            ARGV[6]  the lease          ARGV[7]  the most jobs to claim
-- ARGV[8]  a job's id, or empty         ARGV[9]  the claim on it
-- ARGV[10] `done` to remove that job, or `return` to put it back in line
-- ARGV[11] what it leaves to settle (kinds.lua)
--
-- Returns JSON [CLAIMS, TIME_UNTIL_DUE, NOW, FORMAT_RECORD], then each claim's message.

--include base
--include guards
--include room
--include waking

local function end_named_claim()
  allow_writes_when_full()
  settle_guards(read_settlements(ARGV[11]))
  local job = load_job(ARGV[8])
  if not job or job.claim ~= ARGV[9] then return end
  if ARGV[10] == 'done' then remove_job(job) else return_to_line(job) end
end

local function serves(route)
  return string.find(ARGV[4], ' ' .. string.sub(route, 1, 4) .. ' ', 1, true)
    and string.find(ARGV[4], ' ' .. actor_of(route) .. ' ', 1, true)
end

local function wake()
  if ARGV[8] ~= '' then end_named_claim() end
  local routes, is_due, later = {}, false, NEVER
  local listed = call('ZRANGE', ROUTES, '0', '-1', 'WITHSCORES')
  for index = 1, #listed, 2 do
    local route, due = listed[index], tonumber(listed[index + 1])
    if serves(route) then
      if due <= now or touched_routes[route] then routes[#routes + 1], is_due = route, true else later = min(later, due) end
    end
  end
  if is_due then allow_writes_when_full() end
  local claims, wait = wake_routes(routes, ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7]))
  -- A step on one route can make another due.
  for route in pairs(touched_routes) do
    if listed[3] and serves(route) then later = min(later, max(now, (select(2, next_item(route))))) end
  end
  publish_agendas()

  local reply = cjson.encode({claims, int(min(tonumber(wait), later - now)), int(now), format_record})
  return (claims[1] or ARGV[8] ~= '') and with_receipt(reply) or reply
end

return with_messages(earlier_reply() or wake())
