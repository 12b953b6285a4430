-- Settles guards among the jobs that wait for them, and writes what a call has changed in the waiting room.
local bulk = require('call.bulk')
local cohorts = require('room.cohorts')
local counts = require('room.counts')
local entries = require('room.entries')
local jobs = require('room.jobs')
local lines = require('room.lines')
local records = require('call.records')
local schedule = require('room.schedule')

local changes = {}

-- Tells the lines and the callers of the resources that have more capacity than before.
function changes.notify_freed(ctx)
  if not ctx.freed[1] then return end
  for _, resource in ipairs(ctx.freed) do
    lines.notify(ctx, resource)
    if ctx.has_callers then require('callers.queue').notify_first(ctx, resource) end
  end
  ctx.freed = {}
end

-- Returns a finding for each guard.
function changes.settle(ctx, guards)
  local findings = require('guards.grants').settle(ctx, guards)
  for _, guard in ipairs(guards) do
    local holder = guard.traits.is_exclusive and guard.settlement.holder ~= '' and guard.settlement.holder
    if holder and (ctx.has_callers or require('guards.holders').is_caller(holder)) then
      require('callers.shares').charge_lease(ctx, guard)
    end
  end
  changes.notify_freed(ctx)
  return findings
end

local function close_line(ctx, line)
  entries.withdraw_offer(ctx, line)
  if lines.saved_until(line) > ctx.now then return schedule.set(ctx, line.id, lines.saved_until(line)) end
  if line.is_long then ctx:call('HDEL', 'long-lines', line.id) end
  schedule.set(ctx, line.id, false)
  records.delete(ctx, lines.LINES, line.id)
end

-- The windows that have lines are counted, so that an operator's command can find a key's lines by their names.
local function count_window(ctx, line, change)
  local window = string.format('%d', line.window)
  if ctx:call('HINCRBY', 'windows', window, change) <= 0 then ctx:call('HDEL', 'windows', window) end
end

local function write_lines(ctx, cache)
  for id in pairs(cache.changed) do
    local line = cache.loaded[id]
    if line and line.entries <= 0 then close_line(ctx, line) end
    if line and line.window and line.is_new and cache.loaded[id] then count_window(ctx, line, '1') end
    if line and line.window and not (line.is_new or cache.loaded[id]) then count_window(ctx, line, '-1') end
    if line and line.entries > 0 and line.jobs > 2 and not line.is_long then
      line.is_long = ctx:call('HSET', 'long-lines', id, '') and true
    end
  end
  records.write(ctx, lines.LINES)
end

local function write_pools(ctx, cache)
  for id in pairs(cache.changed) do
    local pool = cache.loaded[id]
    if pool and pool.entries <= 0 then
      records.delete(ctx, lines.POOLS, id)
    elseif pool and pool.is_new then
      schedule.notify_workers(ctx, pool.subject, ctx.now)
    end
  end
  records.write(ctx, lines.POOLS)
end

-- Every script that changes the waiting room ends with this.
function changes.write(ctx)
  changes.notify_freed(ctx)
  if ctx.has_postponed_starts then require('guards.rate_log').write_postponed(ctx) end
  if ctx.sets then require('room.sets').write(ctx) end
  jobs.write(ctx)
  counts.write(ctx)
  if ctx.claim_changes then bulk.write_scores(ctx, 'claims', ctx.claim_changes) end
  cohorts.write(ctx)
  if ctx[lines.LINES] then write_lines(ctx, ctx[lines.LINES]) end
  if ctx[lines.POOLS] then write_pools(ctx, ctx[lines.POOLS]) end
  entries.flush(ctx)
  if ctx.ledgers then require('room.ledgers').write(ctx) end
  if ctx.has_tenant_changes then require('room.tenants').write(ctx) end
  if ctx.accounts then require('callers.queue').write(ctx) end
  if ctx.schedule then schedule.write(ctx) end
end

return changes
