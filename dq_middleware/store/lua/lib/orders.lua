-- InOrder. Only the first job of a key is in a lane.
--
-- room:orders       sorted set, in the order of its members `KEY NUMBER JOB_ID`. NUMBER has 16 digits.
-- room:order-holds  hash of `KEY -> NUMBER JOB_ID`, for a dead letter that holds up its key
-- room:dead-order:JOB_ID  JSON with what a dead letter needs in order to return to its key's order (replay.lua)
--
-- A job's ORDER is `c` to continue past a dead letter or `h` to hold, then its NUMBER, and then the KEY.
-- The NUMBER is 0 until the job is due.

local ORDERS, ORDER_HOLDS = ROOM .. 'orders', ROOM .. 'order-holds'

local function order_key(job)
  return string.sub(job.order, 18)
end

local function order_member(job)
  return order_key(job) .. ' ' .. string.sub(job.order, 2, 17) .. ' ' .. job.id
end

local function first_in_order(key)
  return match(members_with(ORDERS, key .. ' ', '1')[1] or '', '%S+$')
end

local function end_order_hold(key)
  schedule('&' .. key, false)
  return call('HDEL', ORDER_HOLDS, key) == 1
end

local function enter_order(job, number)
  job.order = string.sub(job.order, 1, 1) .. number .. order_key(job)
  call('ZADD', ORDERS, '0', order_member(job))
end

local function join_order(job)
  if job.order == NONE or tonumber(string.sub(job.order, 2, 17)) > 0 then return end
  local key = order_key(job)
  local number, held_by = match(call('HGET', ORDER_HOLDS, key) or '', '^(%d+) ([^+]*)')
  if held_by == match(job.id, '^[^+]*') then
    end_order_hold(key)
  else
    number = format('%016d', next_fence())
  end
  enter_order(job, number)
end

local function has_predecessor(job)
  if job.order == NONE then return false end
  return (first_in_order(order_key(job)) or job.id) ~= job.id or call('HEXISTS', ORDER_HOLDS, order_key(job)) == 1
end

-- Returns whether the key may go on.
local function leave_order(job, is_dead)
  local holds = is_dead and string.sub(job.order, 1, 1) == 'h' and not has_predecessor(job)
  if holds then
    call('HSET', ORDER_HOLDS, order_key(job), string.sub(job.order, 2, 17) .. ' ' .. job.id)
    -- Once the broker has dropped the dead letter, nobody can retry it.
    if args.dead_letter_span then schedule('&' .. order_key(job), now + args.dead_letter_span) end
  end
  call('ZREM', ORDERS, order_member(job))
  return not holds
end

local function dead_order_key(id)
  return ROOM .. 'dead-order:' .. match(id, '^[^+]*')
end

local function read_dead_order(id)
  local is_json, dead = pcall(cjson.decode, call('GET', dead_order_key(id)) or '')
  return is_json and type(dead) == 'table' and dead or nil
end

local function record_dead_order(job)
  local earlier, number = read_dead_order(job.id), string.sub(job.order, 2, 17)
  local dead = {
    -- A job that fails again is still older than the dead letters that were sent after it.
    number = earlier and earlier.number or tonumber(number) > 0 and number or format('%016d', job.place),
    on_dead = string.sub(job.order, 1, 1), key = order_key(job), route = job.route, code = job.code, rank = job.rank,
    weight = tenant_of(job.tenant).weight,
  }
  call('SET', dead_order_key(job.id), cjson.encode(dead), 'PX', ttl(args.dead_letter_span or 90 * DAY))
end

-- A replayed job goes to the back, as a new one does. But if a later dead letter holds the key, it stays ahead of that.
local function rejoin_order(job, dead)
  job.order = dead.on_dead .. format('%016d', 0) .. dead.key
  local number, held_by = match(call('HGET', ORDER_HOLDS, dead.key) or '', '^(%d+) ([^+]*)')
  local holder = held_by and held_by ~= match(job.id, '^[^+]*') and read_dead_order(held_by)
  if holder and dead.number < holder.number and dead.number < number then enter_order(job, dead.number) end
end
