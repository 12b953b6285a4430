-- Tenants' shares, by start-time fair queuing. A line keeps a ledger for each level at which tenants compete.
--
-- room:tenants          hash of the tenants that have jobs in the room. `pending` is the running time that their
--                       `running` jobs are expected to take, and `estimate` is what their jobs have taken lately.
-- room:used:LINE LEVEL  sorted set of tenants, by what they have used, over their weight. The member '' is the
--                       ledger's virtual time: what the tenant that went last had used.
-- room:turns:LINE LEVEL sorted set of the tenants that wait, by what they have used and are expected to use
--
-- Jobs without FairShare are the tenant NONE, which has no record.

local TENANTS = new_table('tenants', {'jobs', 'weight', 'running', 'pending', 'estimate'})
local ledgers = {}

local function tenant_of(name)
  return name ~= NONE and get_record(TENANTS, name) or {id = name, jobs = 0, weight = 1, running = 0, pending = 0}
end

local function put_tenant(tenant)
  if tenant.id == NONE then return end
  if tenant.jobs > 0 then put_record(TENANTS, tenant) else delete_record(TENANTS, tenant.id) end
end

local function count_for_tenant(name, change, weight)
  if name == NONE then return end
  local tenant = tenant_of(name)
  tenant.jobs, tenant.weight = tenant.jobs + change, weight or tenant.weight
  put_tenant(tenant)
end

-- Reads the first few turns. Every other tenant's is at `bound` or later.
local function read_turns(ledger)
  write_scores(ledger.turns_key, ledger.new_turns, '%.3f')
  local first = call('ZRANGE', ledger.turns_key, '0', '11', 'WITHSCORES')
  ledger.turns, ledger.new_turns, ledger.bound = {}, {}, tonumber(first[24])
  for index = 1, #first, 2 do ledger.turns[first[index]] = tonumber(first[index + 1]) end
end

local function ledger_of(line, level)
  if line.ledger_level == level then return line.ledger end
  local name = line.id .. ' ' .. level
  local ledger = ledgers[name]
  if not ledger then
    ledger = {
      turns_key = ROOM .. 'turns:' .. name, used_key = ROOM .. 'used:' .. name, new_turns = {}, used = {},
      new_used = {}, is_timed = not match(line.id, '^%l%d+:'),
    }
    ledgers[name] = ledger
    read_turns(ledger)
  end
  line.ledger, line.ledger_level = ledger, level
  return ledger
end

-- The tenant that is furthest below its share, or nothing if no two have competed.
local function next_tenant(ledger)
  local best, lowest
  for name, turn in pairs(ledger.turns) do
    if turn and (not best or turn < lowest or (turn == lowest and name < best)) then best, lowest = name, turn end
  end
  if ledger.bound and (not best or lowest > ledger.bound) then
    read_turns(ledger)
    return next_tenant(ledger)
  end
  return best
end

local function turn_of(ledger, name)
  if ledger.turns[name] == nil and ledger.bound then
    ledger.turns[name] = tonumber(call('ZSCORE', ledger.turns_key, name)) or false
  end
  return ledger.turns[name]
end

local function set_turn(ledger, name, turn)
  ledger.turns[name], ledger.new_turns[name] = turn, turn
end

local function stored_use(ledger, name)
  if ledger.used[name] == nil then ledger.used[name] = tonumber(call('ZSCORE', ledger.used_key, name)) or false end
  return ledger.used[name]
end

local function set_use(ledger, name, used)
  ledger.used[name], ledger.new_used[name] = used, used
end

-- A tenant that does not wait saves up no credit, beyond what its running jobs are about to be charged.
local function use_of(ledger, tenant)
  local used, virtual_time = stored_use(ledger, tenant.id), stored_use(ledger, '') or 0
  if not used or turn_of(ledger, tenant.id) then return used or virtual_time end
  local coming = ledger.is_timed and min(tenant.pending, tenant.running * (tenant.estimate or 0)) or 0
  return max(used, virtual_time - coming / tenant.weight)
end

local function turn_after(ledger, tenant, used)
  return ledger.is_timed and used + tenant.pending / tenant.weight or used
end

local function join_turns(ledger, name)
  -- So that tenants who come one after the other go in that order.
  set_use(ledger, '', (stored_use(ledger, '') or 0) + 0.01)
  local tenant = tenant_of(name)
  local used = use_of(ledger, tenant)
  ledger.has_newcomer = true
  set_use(ledger, name, used)
  set_turn(ledger, name, turn_after(ledger, tenant, used))
end

-- `has_gone_first` says that the ledger chose the tenant.
local function charge(line, level, name, amount, has_gone_first)
  local ledger = line and line.contested_at and ledger_of(line, level)
  if not ledger or not (ledger.turns[name] or next_tenant(ledger)) then return end
  local tenant = tenant_of(name)
  local used = use_of(ledger, tenant)
  if has_gone_first and used > (stored_use(ledger, '') or 0) then set_use(ledger, '', used) end
  used = used + amount / tenant.weight
  set_use(ledger, name, used)
  if turn_of(ledger, name) then set_turn(ledger, name, turn_after(ledger, tenant, used)) end
end

local function write_ledgers()
  for _, ledger in pairs(ledgers) do
    write_scores(ledger.turns_key, ledger.new_turns, '%.3f')
    if next(ledger.new_used) then
      write_scores(ledger.used_key, ledger.new_used, '%.3f')
      call('PEXPIRE', ledger.used_key, ttl(30 * DAY))
      -- A tenant far behind the virtual time would start from there anyway. One that runs long jobs lags a little.
      local stale = (stored_use(ledger, '') or 0) - (ledger.is_timed and 3600 * SECOND or 1000)
      if stale > 0 and ledger.has_newcomer then
        local behind = call('ZRANGEBYSCORE', ledger.used_key, '-inf', int(stale), 'LIMIT', '0', '20')
        call_with('ZREM', ledger.used_key, behind)
      end
    end
  end
  write_records(TENANTS)
end
