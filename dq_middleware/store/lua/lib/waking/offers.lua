-- Offers. A line whose first job could start waits its turn for a thread, in the pool of that job's queue.
-- If other queues wait on the line too and no thread comes in time, the cohort is passed over. It then waits for a
-- thread by itself, and returns to the front of the line if its guard is full by then.
local entries = require('room.entries')
local ids = require('call.ids')
local lines = require('room.lines')
local lineup = require('room.lineup')
local schedule = require('room.schedule')
local units = require('call.units')

local offers = {FIRST_GRACE = 25000}

-- It is doubled each time that the cohort comes back without having started a job, so that it cannot starve.
local function grace_of(cohort)
  if cohort.is_slow and not cohort.passes then return 0 end
  return math.min(units.SECOND, offers.FIRST_GRACE * 2 ^ (cohort.passes or 0))
end

function offers.pass_over(ctx, line, cohort, pool_id)
  entries.withdraw_offer(ctx, line)
  lineup.move(ctx, cohort, pool_id)
  cohort.passes, cohort.passed_at = math.min(9, (cohort.passes or 0) + 1), ctx.now
  line.passed = {queue = ids.queue_of(cohort.route), at = ctx.now}
end

-- Whether the cohort need not be offered, since its queue has just let an offer run out.
function offers.is_unanswered(ctx, line, cohort)
  local passed = line.passed
  local is_recent = passed and passed.queue == ids.queue_of(cohort.route) and passed.at + offers.FIRST_GRACE > ctx.now
  return is_recent and not cohort.passes or grace_of(cohort) == 0
end

function offers.make(ctx, line, cohort)
  schedule.set(ctx, line.id, units.NEVER)
  if line.offer and line.offer.cohort == cohort.id then return end
  entries.withdraw_offer(ctx, line)
  -- Lines take turns, and those of one call keep their order.
  ctx.offers_made = (ctx.offers_made or 0) + 1
  local pool = lines.open(ctx, lines.queue_pool(cohort.route))
  local offer = {
    pool = pool.id, level = cohort.thread_level, tenant = cohort.tenant, cohort = cohort.id,
    place = string.format('%016d', ctx.now + ctx.offers_made),
    has_end = not ids.is_listed(line.common, pool.subject) or nil,
  }
  entries.add(ctx, pool, offer.level, offer.tenant, entries.of_offer(offer, line.id))
  line.offer = offer
  lines.put(ctx, line)
  if not offer.has_end then return end
  local ends = ctx.now + grace_of(cohort)
  ctx:call('ZADD', 'offers:' .. pool.id, units.int(ends), line.id)
  if ends < (pool.offers_end or units.NEVER) then
    pool.offers_end = ends
    schedule.notify_workers(ctx, require('constants.Key').EVERY_WORKER, ends)
  end
end

-- Takes the pool's first offer out of its list if that has run out, and returns its line.
function offers.take_ended(ctx, pool)
  local key = 'offers:' .. pool.id
  local first = ctx:call('ZRANGE', key, '0', '0', 'WITHSCORES')
  local ends = tonumber(first[2])
  -- The record rounds it.
  pool.offers_end = ends and (ends > ctx.now and ends + 100 or ctx.now)
  lines.put(ctx, pool)
  if not ends or ends > ctx.now then return nil end
  ctx:call('ZREM', key, first[1])
  return lines.get(ctx, first[1])
end

return offers
