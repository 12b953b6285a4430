-- When a job's max_wait runs out.
local cohorts = require('room.cohorts')
local hold_ups = require('controls.hold_ups')
local lookup = require('controls.lookup')
local SECOND = require('call.units').SECOND

local deadlines = {}

-- For a job that this guard refuses, unless the job is paused from now on.
function deadlines.of(ctx, job, guard)
  local from = cohorts.blocked_since(ctx, job)
  return from + guard.max_wait + hold_ups.time_paused(ctx, job, from)
end

-- When to look whether it has run out. A long pause may end at any time, but gets fewer looks.
function deadlines.next_check(ctx, job, guard)
  local deadline = deadlines.of(ctx, job, guard)
  if not lookup.is_paused(ctx, job) then return deadline end
  local waited = ctx.now - cohorts.blocked_since(ctx, job)
  return math.max(deadline, ctx.now + math.min(60 * SECOND, math.max(SECOND, waited / 20)))
end

return deadlines
