-- Tenants' shares, by start-time fair queuing. A line keeps a ledger for each level at which tenants compete.
--
-- A ledger's `used` has what each tenant has used, over its weight. The member '' there is the virtual time, from which
-- a newcomer starts. Its `turns` have the tenants that wait, by what they have used and are expected to use.
local bulk = require('call.bulk')
local tenants = require('room.tenants')

local ledgers = {}

local TURNS_READ = 12

-- Reads the first few turns. Every other tenant's is at `bound` or later.
local function refresh_turns(ctx, ledger)
  bulk.write_scores(ctx, ledger.turns_key, ledger.new_turns, '%.3f')
  local first = ctx:call('ZRANGE', ledger.turns_key, '0', tostring(TURNS_READ - 1), 'WITHSCORES')
  ledger.turns, ledger.new_turns, ledger.bound = {}, {}, tonumber(first[2 * TURNS_READ])
  for index = 1, #first, 2 do ledger.turns[first[index]] = tonumber(first[index + 1]) end
end

function ledgers.get(ctx, line, level)
  if line.ledger_level == level then return line.ledger end
  local name = line.id .. ' ' .. level
  ctx.ledgers = ctx.ledgers or {}
  local ledger = ctx.ledgers[name]
  if not ledger then
    ledger = {
      turns_key = 'turns:' .. name, used_key = 'used:' .. name, new_turns = {}, used = {}, new_used = {}, served = {},
      is_timed = not line.window,
    }
    ctx.ledgers[name] = ledger
    refresh_turns(ctx, ledger)
  end
  line.ledger, line.ledger_level = ledger, level
  return ledger
end

-- The tenant that is furthest below its share, or nothing if no two have competed.
function ledgers.next_tenant(ctx, ledger)
  local best, lowest
  for name, turn in pairs(ledger.turns) do
    if turn and (not best or turn < lowest or (turn == lowest and name < best)) then best, lowest = name, turn end
  end
  if not ledger.bound or (best and lowest <= ledger.bound) then return best end
  refresh_turns(ctx, ledger)
  return ledgers.next_tenant(ctx, ledger)
end

function ledgers.turn_of(ctx, ledger, name)
  if ledger.turns[name] == nil and ledger.bound then
    ledger.turns[name] = tonumber(ctx:call('ZSCORE', ledger.turns_key, name)) or false
  end
  return ledger.turns[name]
end

function ledgers.remove_turn(ledger, name)
  ledger.turns[name], ledger.new_turns[name], ledger.leavers = false, false, (ledger.leavers or 0) + 1
end

local function stored_use(ctx, ledger, name)
  if ledger.used[name] == nil then ledger.used[name] = tonumber(ctx:call('ZSCORE', ledger.used_key, name)) or false end
  return ledger.used[name]
end

local function set_use(ledger, name, used)
  ledger.used[name], ledger.new_used[name] = used, used
end

-- A tenant that does not wait saves up no credit, beyond what its running jobs are about to be charged.
local function use_of(ctx, ledger, tenant)
  local used, virtual_time = stored_use(ctx, ledger, tenant.id), stored_use(ctx, ledger, '') or 0
  if not used or ledgers.turn_of(ctx, ledger, tenant.id) then return used or virtual_time end
  local coming = ledger.is_timed and math.min(tenant.pending, tenant.running * (tenant.estimate or 0)) or 0
  return math.max(used, virtual_time - coming / tenant.weight)
end

local function turn_after(ledger, tenant, used)
  return ledger.is_timed and used + tenant.pending / tenant.weight or used
end

-- The turn that the tenant has, or would get.
function ledgers.turn_for(ctx, ledger, name)
  local tenant = tenants.get(ctx, name)
  return turn_after(ledger, tenant, use_of(ctx, ledger, tenant))
end

local function set_turn(ledger, tenant, used)
  local turn = turn_after(ledger, tenant, used)
  ledger.turns[tenant.id], ledger.new_turns[tenant.id] = turn, turn
end

function ledgers.add_turn(ctx, ledger, name)
  -- So that tenants who come one after the other go in that order.
  set_use(ledger, '', (stored_use(ctx, ledger, '') or 0) + 0.01)
  local tenant = tenants.get(ctx, name)
  local used = use_of(ctx, ledger, tenant)
  set_use(ledger, name, used)
  set_turn(ledger, tenant, used)
end

-- For a line whose tenants have competed. `has_gone_first` says that the ledger chose the tenant.
function ledgers.charge(ctx, line, level, name, amount, has_gone_first)
  local ledger = ledgers.get(ctx, line, level)
  if not (ledger.turns[name] or ledgers.next_tenant(ctx, ledger)) then return end
  local tenant = tenants.get(ctx, name)
  local used = use_of(ctx, ledger, tenant)
  if has_gone_first and used > (stored_use(ctx, ledger, '') or 0) then set_use(ledger, '', used) end
  used = used + amount / tenant.weight
  set_use(ledger, name, used)
  if amount > 0 then ledger.served[name] = (ledger.served[name] or 0) + amount / math.max(1, tenant.weight) end
  if ledgers.turn_of(ctx, ledger, name) then set_turn(ledger, tenant, used) end
end

function ledgers.write(ctx)
  for _, ledger in pairs(ctx.ledgers) do
    local served = 0
    for name, amount in pairs(ledger.served) do
      if not ledger.turns[name] then served = served + amount end
    end
    bulk.write_scores(ctx, ledger.turns_key, ledger.new_turns, '%.3f')
    bulk.write_scores(ctx, ledger.used_key, ledger.new_used, '%.3f')
    if served > 0 or ledger.leavers then
      require('room.leavers').record(ctx, ledger, stored_use(ctx, ledger, '') or 0, served)
    elseif next(ledger.new_used) then
      ctx:call('PEXPIRE', ledger.used_key, ctx:ttl(30 * require('call.units').DAY))
    end
  end
end

return ledgers
