-- The callers of `acquire` that wait for a guard. A process has one ticket, for the first of its callers.
--
-- room:callers:RESOURCE  sorted set of processes, by when that caller began to wait
-- room:tickets:RESOURCE  hash of `PROCESS -> EXPIRY COUNT`, where COUNT is how many callers it has waiting.
--                        The field `*` is the account of callers.lua, `DEBT TURNS`.
-- room:called            sorted set of the resources that have tickets, by the last expiry, for operators

local CALLED = ROOM .. 'called'
local accounts = {}

-- Returns nothing if no caller has competed for the guard lately.
local function account_of(guard)
  if has_callers and accounts[guard.resource] == nil then
    local key = ROOM .. 'tickets:' .. guard.resource
    local stored = call('HGET', key, '*')
    local debt, turns = match(stored or '', '^(%-?%d+) (%d+)')
    accounts[guard.resource] = stored and {
      key = key, queue = ROOM .. 'callers:' .. guard.resource, debt = tonumber(debt) or 0, turns = tonumber(turns) or 0,
    }
  end
  return accounts[guard.resource]
end

-- For a caller. It also keeps the account from expiring.
local function open_account(guard)
  local account = account_of(guard) or {
    key = ROOM .. 'tickets:' .. guard.resource, queue = ROOM .. 'callers:' .. guard.resource, debt = 0, turns = 0,
  }
  accounts[guard.resource], account.is_changed, account.lifetime = account, true, guard.span + 3600 * SECOND
  return account
end

local function remove_ticket(account, process)
  account.first, account.is_changed = nil, true
  call('HDEL', account.key, process)
  return call('ZREM', account.queue, process) == 1
end

-- Drops the tickets of dead processes as it comes to them.
local function first_ticket(account)
  while account.first == nil do
    local process, place = unpack(call('ZRANGE', account.queue, '0', '0', 'WITHSCORES'))
    local expiry = process and tonumber(match(call('HGET', account.key, process) or '', '^%d+'))
    account.first = (expiry or 0) > now and {process = process, place = tonumber(place), expiry = expiry}
    if process and not account.first then remove_ticket(account, process) end
  end
  return account.first
end

local function put_ticket(guard, process, place, lifetime, count)
  local account = open_account(guard)
  account.first = nil
  call('ZADD', account.queue, int(place), process)
  call('HSET', account.key, process, format('%d %d', now + lifetime, count))
  call('ZREMRANGEBYSCORE', CALLED, '-inf', int(now))
  call('ZADD', CALLED, 'GT', int(now + lifetime), guard.resource)
  outlive(account.queue, lifetime)
  outlive(CALLED, lifetime)
end

local function notify_first_caller(guard)
  local account = account_of(guard)
  if account then account.has_news = true end
end

local function count_callers(resource)
  local count = 0
  for _, ticket in ipairs(has_callers and call('HVALS', ROOM .. 'tickets:' .. resource) or {}) do
    -- The account's debt is never as large as a time.
    local expiry, waiting = match(ticket, '^(%d+) (%d+)')
    if expiry and tonumber(expiry) > now then count = count + waiting end
  end
  return count
end

local function write_account(resource, account)
  local first = (account.has_news or account.is_changed) and first_ticket(account)
  if account.has_news and first then
    -- ACLs may forbid channels. Callers poll as well, so that only costs time.
    redis.pcall('PUBLISH', PREFIX .. Key.CALLER_NOTIFICATIONS .. first.process, resource .. ' 0')
  end
  if not account.is_changed then return end
  if not first and account.debt == 0 and account.turns == 0 then return call('DEL', account.key) end
  call('HSET', account.key, '*', format('%d %d', account.debt, account.turns))
  if not account.lifetime then return end
  call('PEXPIRE', account.key, ttl(account.lifetime))
  if not has_callers then call('SET', HAS_CALLERS_KEY, '1') end
  outlive(HAS_CALLERS_KEY, account.lifetime)
end

local function write_accounts()
  for resource, account in pairs(accounts) do
    if account then write_account(resource, account) end
  end
end
