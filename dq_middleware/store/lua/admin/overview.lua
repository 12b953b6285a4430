-- Sums up some routes, at a cost that does not grow with their backlog.
--
--arg routes  json
--
-- Returns an Overview.
local counts = require('room.counts')
local int, SECOND = require('call.units').int, require('call.units').SECOND

local ctx = require('call.context').open(args)

local function has_cohort_near_front(line_id, route)
  local entries = require('room.entries')
  for _, member in ipairs(entries.list(ctx, line_id .. ' ', 3)) do
    local cohort = require('room.cohorts').get(ctx, (entries.decode(member) or {}).id or '')
    if cohort and cohort.route == route then return true end
  end
end

-- When some of the route's work fell due that no worker has taken.
local function due_at(route)
  local lines, jobs, due = require('room.lines'), require('room.jobs'), ctx.now
  for _, key in ipairs({'schedule', 'claims'}) do
    local items = ctx:call('ZRANGEBYSCORE', key, '-inf', int(ctx.now), 'WITHSCORES', 'LIMIT', '0', '5')
    for index = 1, #items, 2 do
      local job = jobs.get(ctx, key == 'claims' and items[index] or items[index]:sub(2))
      if job and job.route == route or has_cohort_near_front(items[index], route) then
        due = math.min(due, tonumber(items[index + 1]))
      end
    end
  end
  for _, id in ipairs({lines.queue_pool(route), lines.id_of('route', route)}) do
    due = math.min(due, (lines.get(ctx, id) or {}).served_at or due)
  end
  return due
end

local routes = {}
for index, route in ipairs(args.routes) do
  local is_paused = require('controls.lookup').actor_pause(ctx, route) ~= nil
  routes[index] = {
    route = route, waiting = counts.waiting(ctx, route), oldest = counts.oldest_seconds(ctx, route),
    is_paused = is_paused, overdue = is_paused and 0 or (ctx.now - due_at(route)) / SECOND,
  }
end
local lease_time = int(require('guards.silences').lease_time(ctx))
return cjson.encode({
  now = int(ctx.now), fence = int(math.max(ctx.now, tonumber(ctx.fence) or 0)), is_known = ctx.format_record ~= false,
  routes = routes, settings = ctx:call('GET', 'settings') or nil, lease_time = lease_time,
  locks = ctx:call('ZCOUNT', 'leases', '(' .. lease_time, '+inf'),
  tripped = ctx:call('ZCOUNT', 'tripped', '(' .. int(ctx.now), '+inf'),
})
