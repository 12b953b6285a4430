-- How much of a limit is in use, and who waits for it, for operators.
local bulk = require('call.bulk')
local cohorts = require('room.cohorts')
local lines = require('room.lines')
local lookup = require('controls.lookup')
local orders = require('room.orders')
local rules = require('guards.rules')
local samples = require('reading.samples')
local NEVER, SECOND = require('call.units').NEVER, require('call.units').SECOND

local usage = {}

local function add_to_tenants(ctx, row, by_name, cohort, size)
  local name = cohort.level .. cohort.tenant
  local tenant = by_name[name] or {
    name = cohort.tenant, weight = require('room.tenants').get(ctx, cohort.tenant).weight,
    level = require('room.ranks').level_of(cohort.level), waiting = 0,
  }
  if not by_name[name] then by_name[name], row.tenants[#row.tenants + 1] = tenant, tenant end
  tenant.waiting = tenant.waiting + size
  return tenant
end

local function describe_waiting(ctx, guard, row, with_waits)
  local line, sample, by_name = lines.get(ctx, guard.resource), samples.of_resource(ctx, guard.resource), {}
  local oversize = guard.window and lines.get(ctx, lines.oversize_id(guard.resource))
  row.waiting, row.tenants = (line and line.jobs or 0) + (oversize and oversize.jobs or 0), {}
  row.paused, row.unserved, row.overdue = 0, 0, 0
  for _, cohort in ipairs(sample) do
    if oversize and cohort.line == oversize.id then break end
    local size = cohorts.size(ctx, cohort)
    local tenant = add_to_tenants(ctx, row, by_name, cohort, size)
    if cohort.line ~= guard.resource then row.waiting = row.waiting + size end
    if samples.pause_end(ctx, cohort, guard.key) then
      row.paused = row.paused + size
    elseif not samples.is_served(ctx, cohort.route) then
      row.unserved = row.unserved + size
    else
      tenant.is_moving = true
      row.overdue = math.max(row.overdue, samples.overdue(ctx, cohort.line))
    end
    local job = with_waits and require('room.fronts').peek_job(ctx, cohort)
    if job then tenant.waited = math.max(tenant.waited or 0, (ctx.now - job.since) / SECOND) end
  end
  row.has_more_tenants, row.has_more_waiting = sample.is_partial or sample.lacks_outsiders, sample.lacks_outsiders
end

local function with_key_pause(ctx, key, row)
  local ends = lookup.key_pause(ctx, key)
  if not ends then return row end
  row.state, row.room_in = 'paused', ends < NEVER and math.max(row.room_in or 0, ctx:seconds_until(ends)) or nil
  return row
end

-- This and the next three return a LimitRow. A guard's `max` is 0 if only its resource is known.
function usage.of_guard(ctx, guard, with_waits)
  local row = {resource = guard.resource, state = 'open'}
  describe_waiting(ctx, guard, row, with_waits)
  row.waiting_callers = require('callers.queue').count(ctx, guard.resource)
  rules.kind_of(guard).describe(ctx, guard, row)
  return with_key_pause(ctx, guard.key, row)
end

function usage.of_hold(ctx, key)
  local row, ends = {resource = 'hold:' .. key, state = 'open', waiting = 0}, require('guards.holds').ends_at(ctx, key)
  if ends > ctx.now then row.state, row.room_in = 'held', ctx:seconds_until(ends) end
  return with_key_pause(ctx, key, row)
end

-- A delayed job does not count before it is due.
function usage.of_order(ctx, key)
  local row, block = {resource = 'order:' .. key, state = 'open'}, orders.block_of(ctx, key)
  local last = string.format('%s %016d\127', key, math.max(ctx.now, tonumber(ctx.fence) or 0))
  row.waiting = ctx:call('ZLEXCOUNT', 'orders', '[' .. key .. ' ', '(' .. last)
  if block then
    row.state, row.owner = 'held', block.id
  elseif row.waiting > 0 then
    row.owner, row.waiting = orders.decode_member(bulk.members_with(ctx, 'orders', key .. ' ', 1)[1]), row.waiting - 1
  end
  -- A pause must not hide a hold, which is still there after it.
  return block and row or with_key_pause(ctx, key, row)
end

function usage.of_tenant(ctx, name)
  local id, ends = lines.id_of('tenant', name), lookup.tenant_pause(ctx, name)
  local line = lines.get(ctx, id)
  return {
    resource = id, state = ends and 'paused' or 'open', waiting = line and line.jobs or 0,
    room_in = ends and ends < NEVER and ctx:seconds_until(ends) or nil,
  }
end

return usage
