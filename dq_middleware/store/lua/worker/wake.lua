-- Ends a worker's claims on woken jobs, and claims the jobs whose turn it is. waking.lua has more arguments.
--
--arg endings      list  `{id, token, ending, route, run_time}` for each claim. `done` removes the job, and so do
--                       `dead` and `expired` for one that is now a dead letter. `return` puts it back in line,
--                       `aside` sets its message aside, and `move` puts it in line on `route`.
--arg settlements  list  of what those jobs still have
--arg running      list  `{id, token, holder}` for each job whose lock is to go straight to the next (successors.py)
--arg dead_letter_span  duration  for how long the broker keeps a dead letter, if that is known
--
-- Returns a Woken, and then each claim's message.

--include base
--include turns
--include aliases

local function end_named_claim(claim)
  local ending, job, damaged = claim.ending, get_job(claim.id)
  if damaged then return ending ~= 'return' and remove_job(new_job(claim.id, Key.ANY_ROUTE, now)) end
  if not job or job.claim ~= claim.token then return end
  job.run_time = claim.run_time > 0 and not clock_is_set and claim.run_time or nil
  if ending == 'move' then
    leave_lane(job)
    job.route = claim.route
  end
  if ending == 'return' or ending == 'move' then return return_to_line(job) end
  if ending == 'aside' then set_aside('messages', job.id, message_of(job)) end
  remove_job(job, ending == 'aside' and 'dead' or ending ~= 'done' and ending)
end

-- The next job gets a lease beside the holder's. The worker starts it only once the holder has ended.
local function claim_successor(running)
  local job = get_job(running.id)
  local guard = job and job.claim == running.token and job.guards[1]
  local line = guard and get_line(guard.resource)
  if not line or line.contested_at or line.saved or line.behind or line.entries == 0 then return end
  if account_of(guard) and first_ticket(account_of(guard)) then return end
  if call('ZCARD', guard.state) ~= 1 or not holds_lease(guard, running.holder) then return end
  local lane = first_lane(line)
  local successor = lane and first_job(lane)
  if not successor or successor.live or successor.deaths > 0 or successor.rules ~= job.rules then return end
  if own_code(successor.route) ~= successor.code or is_paused(successor) then return end
  start_job(successor, lane, line)
  worker.claims[#worker.claims].follows, worker.free_threads = running.token, worker.free_threads + 1
end

-- It is percent-encoded, since damaged names need not be text.
local function take_news()
  if not has_news then return nil end
  local news = call('GET', NEWS_KEY)
  call('DEL', NEWS_KEY)
  return (string.gsub(news, '[^%w :]', function(byte) return format('%%%02X', string.byte(byte)) end))
end

-- The first release lists its routes, and also this room's schedule once it has woken a line here.
local function format_1_routes()
  local served = {}
  for _, route in ipairs(call('ZRANGE', PREFIX .. 'routes', '0', '-1')) do
    if route == Key.ANY_ROUTE then call('ZREM', PREFIX .. 'routes', route) end
    if own_code(route) then served[#served + 1] = route end
  end
  return served
end

local earlier = earlier_reply()
if earlier then return with_messages(earlier) end
-- Waking is what frees memory. An idle worker must also notice that its server is no longer the master.
allow_writes_when_full()
write_pulse(true)
get_all_records(POOLS)
settle_guards(read_settlements(args.settlements))
local ids = {}
for index, claim in ipairs(args.endings) do ids[index] = claim.id end
prefetch_jobs(ids)
for _, claim in ipairs(args.endings) do end_named_claim(claim) end
for _, running in ipairs(args.running) do claim_successor(running) end
local reply = {now = int(now), format_record = format_record, set_aside = take_news()}
-- Only in a poll, which is for when the notification is missed.
if not args.endings[1] then reply.notice = call('GET', ROOM .. 'notice') or '0' end
if call('EXISTS', ALIASES, PREFIX .. 'routes') > 0 then
  reply.alias_count, reply.format_1_routes = call('HLEN', ALIASES), format_1_routes()
end
return wake(reply, args.endings[1] or args.settlements[1] or has_news)
