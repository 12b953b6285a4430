-- Ends a worker's claim on one woken job, if it names one, and claims jobs that can start.
--
-- ARGV[4]  the queue and actor ids that the worker serves, with a space on both sides of each
-- ARGV[5]  the worker's name            ARGV[6]  the lease          ARGV[7]  the most jobs to claim
-- ARGV[8]  a job's id, or empty         ARGV[9]  the claim on it
-- ARGV[10] `done` to remove that job, `return` to put it back in line, `aside` to set its message aside, or
--          `move ROUTE` to put it in line on that route
-- ARGV[11] what it leaves to settle (kinds.lua)
--
-- Returns JSON [CLAIMS, TIME_UNTIL_DUE, NOW, [FORMAT_RECORD, NUMBER_OF_ALIASES, NEWS]], then each claim's message.
-- The news (damage.lua) is percent-encoded.

--include base
--include guards
--include room
--include waking
--include aliases

local function move_job(job, route)
  local expires_at = tonumber(call('ZSCORE', expiries(job.route), job.id))
  marks_of(job)
  leave_route(job)
  job.route, job.live = route, true
  save_marks(job)
  if expires_at then set_expiry(job, expires_at) end
  return_to_line(job)
end

local function end_named_claim()
  settle_guards(read_settlements(ARGV[11]))
  local ending, job, damaged = ARGV[10], load_job(ARGV[8])
  if damaged and ending == 'done' then
    call('HDEL', JOBS, ARGV[8])
    call('HDEL', MESSAGES, ARGV[8])
  end
  if not job or job.claim ~= ARGV[9] then return end
  if ending == 'return' then return return_to_line(job) end
  if match(ending, '^move ') then return move_job(job, string.sub(ending, 6)) end
  if ending == 'aside' then set_aside('messages', job.id, message_of(job.id)) end
  remove_job(job)
end

local function take_news()
  if not stored[4] then return '' end
  local news = call('GET', NEWS_KEY)
  call('DEL', NEWS_KEY)
  return (string.gsub(news, '[^%w :]', function(byte) return format('%%%02X', string.byte(byte)) end))
end

local function serves(route)
  return string.find(ARGV[4], ' ' .. string.sub(route, 1, 4) .. ' ', 1, true)
    and string.find(ARGV[4], ' ' .. actor_of(route) .. ' ', 1, true)
end

local function wake()
  -- Waking is what frees memory. An idle worker must also notice that its server is no longer the master.
  allow_writes_when_full()
  if ARGV[8] ~= '' then end_named_claim() end
  local routes, later = {}, NEVER
  local listed = call('ZRANGE', ROUTES, '0', '-1', 'WITHSCORES')
  for index = 1, #listed, 2 do
    local route, due = listed[index], tonumber(listed[index + 1])
    if serves(route) then
      if due <= now or touched_routes[route] then routes[#routes + 1] = route else later = min(later, due) end
    end
  end
  local claims, wait = wake_routes(routes, ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7]))
  -- A step on one route can make another due.
  for route in pairs(touched_routes) do
    if listed[3] and serves(route) then later = min(later, max(now, (select(2, next_item(route))))) end
  end
  publish_agendas()

  local state = {format_record, call('HLEN', ALIASES), take_news()}
  local reply = cjson.encode({claims, int(min(tonumber(wait), later - now)), int(now), state})
  return (claims[1] or ARGV[8] ~= '' or stored[4]) and with_receipt(reply) or reply
end

return with_messages(earlier_reply() or wake())
