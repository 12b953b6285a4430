-- Offers. A line whose first job could start waits its turn for a thread, in the pool of that job's queue.
-- If other queues wait on the line too and no thread comes in time, the lane is passed over. It then waits for a
-- thread by itself, and returns to the front of the line if its guard is full by then.

local FIRST_GRACE = 25000

-- It is doubled each time that the lane comes back without having started a job, so that it cannot starve.
local function grace_of(lane)
  if lane.is_slow and not lane.passes then return 0 end
  return min(SECOND, FIRST_GRACE * 2 ^ (lane.passes or 0))
end

local function pass_over(line, lane, job, pool)
  withdraw_offer(line)
  move_lane(lane, open_line(pool))
  wake_sleepers(job, line.id)
  lane.passes, lane.passed_at = min(9, (lane.passes or 0) + 1), now
  line.passed = queue_of(lane.route) .. ' ' .. int(now)
end

-- Whether the lane need not be offered, since its queue has just let an offer run out.
local function is_unanswered(line, lane)
  local queue, time = match(line.passed or '', '^(%S+) (%d+)$')
  return queue == queue_of(lane.route) and not lane.passes and time + FIRST_GRACE > now or grace_of(lane) == 0
end

local function offer(line, lane)
  schedule(line.id, NEVER)
  if line.offer and string.sub(line.offer, -8) == lane.id then return end
  withdraw_offer(line)
  -- Lines take turns, and those of one call keep their order.
  timers.offers = (timers.offers or 0) + 1
  local pool, place = open_line(queue_of(lane.route)), format('%016d', now + timers.offers)
  add_entry(pool, lane.thread_level, lane.tenant, '0' .. place .. line.id)
  line.offer = table.concat({pool.id, lane.thread_level, lane.tenant, place, lane.id}, ' ')
  put_line(line)
  if has_need(line.common, pool.id) then return end
  local ends = now + grace_of(lane)
  call('ZADD', ROOM .. 'offers:' .. pool.id, int(ends), line.id)
  if ends < (pool.offers_end or NEVER) then
    pool.offers_end = ends
    notify_workers(Key.ANY_ROUTE, ends)
  end
end

-- Returns the line of the pool's first offer if that has run out.
local function ended_offer(pool)
  local key = ROOM .. 'offers:' .. pool.id
  local first = call('ZRANGE', key, '0', '0', 'WITHSCORES')
  local ends = tonumber(first[2])
  -- The record rounds it.
  pool.offers_end = ends and (ends > now and ends + 100 or now)
  put_line(pool)
  if not ends or ends > now then return nil end
  call('ZREM', key, first[1])
  return get_line(first[1])
end
