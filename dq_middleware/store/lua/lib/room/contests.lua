-- Keeps a ledger's turns in step with the tenants that have entries in a line.
local entries = require('room.entries')
local ledgers = require('room.ledgers')
local tenants = require('room.tenants')

local contests = {}

local function first_entry(ctx, prefix)
  return entries.decode(entries.list(ctx, prefix, 1)[1] or '')
end

-- The tenant is about to get an entry. Tenants get turns only once there are two at a level.
function contests.enter(ctx, line, level, tenant)
  line.tenant, line.contested_at = nil, line.contested_at or ctx.now
  local ledger = ledgers.get(ctx, line, level)
  if ledgers.turn_of(ctx, ledger, tenant) then return end
  if ledgers.next_tenant(ctx, ledger) then return ledgers.add_turn(ctx, ledger, tenant) end
  local other = first_entry(ctx, line.id .. ' ' .. level)
  if not other or other.tenant == tenant then return end
  local first = tenants.get(ctx, other.tenant)
  local has_had_a_turn = first.running > 0 or first.estimate
  ledgers.add_turn(ctx, ledger, has_had_a_turn and tenant or other.tenant)
  ledgers.add_turn(ctx, ledger, has_had_a_turn and other.tenant or tenant)
  line.contested_at = ctx.now
end

-- The tenant has just lost an entry.
function contests.leave(ctx, line, level, tenant)
  local ledger, prefix = ledgers.get(ctx, line, level), line.id .. ' ' .. level .. tenant .. ' '
  if not ledgers.turn_of(ctx, ledger, tenant) then return end
  local known = line.firsts and line.firsts[prefix]
  local has_more = known and known[1] or not (known and known.is_whole) and entries.list(ctx, prefix, 1)[1]
  if not has_more then ledgers.remove_turn(ledger, tenant) end
end

-- How the entries begin whose turn it is.
function contests.next_prefix(ctx, line)
  local prefix = line.id .. ' '
  line.first_level = line.first_level or (first_entry(ctx, prefix) or {}).level
  local tenant = line.first_level and ledgers.next_tenant(ctx, ledgers.get(ctx, line, line.first_level))
  line.next_tenant = tenant
  return tenant and prefix .. line.first_level .. tenant .. ' ' or prefix
end

return contests
