-- Ends a worker's claim on one woken job, if it names one, and claims jobs that can start.
--
--arg served        text      the ids of the worker's queues and actors, with a space on both sides of each
--arg worker        text
--arg lease         duration
--arg free_threads  number    the most jobs to claim
--arg id            text      of the job, or empty
--arg claim         text
--arg ending        text      `done` removes the job, `return` puts it back in line, `aside` sets its message aside,
--                            and `move` puts it in line on `new_route`
--arg new_route     text
--arg settlements   list      of what the job still has
--
-- Returns a Woken, and then each claim's message.

--include base
--include decisions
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
  settle_guards(read_settlements(args.settlements))
  local ending, job, damaged = args.ending, load_job(args.id)
  if damaged and ending == 'done' then
    call('HDEL', JOBS, args.id)
    call('HDEL', MESSAGES, args.id)
  end
  if not job or job.claim ~= args.claim then return end
  if ending == 'return' then return return_to_line(job) end
  if ending == 'move' then return move_job(job, args.new_route) end
  if ending == 'aside' then set_aside('messages', job.id, message_of(job.id)) end
  remove_job(job)
end

-- It is percent-encoded, since damaged names need not be text.
local function take_news()
  if not has_news then return '' end
  local news = call('GET', NEWS_KEY)
  call('DEL', NEWS_KEY)
  return (string.gsub(news, '[^%w :]', function(byte) return format('%%%02X', string.byte(byte)) end))
end

local function serves(route)
  return string.find(args.served, ' ' .. string.sub(route, 1, 4) .. ' ', 1, true)
    and string.find(args.served, ' ' .. actor_of(route) .. ' ', 1, true)
end

local function wake()
  -- Waking is what frees memory. An idle worker must also notice that its server is no longer the master.
  allow_writes_when_full()
  if args.id ~= '' then end_named_claim() end
  local routes, later = {}, NEVER
  local listed = call('ZRANGE', ROUTES, '0', '-1', 'WITHSCORES')
  for index = 1, #listed, 2 do
    local route, due = listed[index], tonumber(listed[index + 1])
    if serves(route) then
      if due <= now or touched_routes[route] then routes[#routes + 1] = route else later = min(later, due) end
    end
  end
  local claims, due = wake_routes(routes)
  -- A step on one route can make another due.
  for route in pairs(touched_routes) do
    if listed[3] and serves(route) then later = min(later, max(now, (select(2, next_item(route))))) end
  end
  publish_schedules()

  local reply = cjson.encode({
    claims = claims, seconds_until_due = seconds_until(min(due, later)), now = int(now),
    format_record = format_record, alias_count = call('HLEN', ALIASES), set_aside = take_news(),
  })
  return with_messages((claims[1] or args.id ~= '' or has_news) and with_receipt(reply) or reply, claims)
end

local earlier = earlier_reply()
return earlier and with_messages(earlier) or wake()
