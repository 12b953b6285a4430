-- InOrder. Only the first job of a key is in a lane.
--
-- room:orders       sorted set, in the order of its members `KEY NUMBER JOB_ID`. NUMBER has 16 digits.
-- room:order-holds  hash of `KEY -> NUMBER JOB_ID`, for a dead letter that holds up its key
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

local function join_order(job)
  if job.order == NONE or tonumber(string.sub(job.order, 2, 17)) > 0 then return end
  local key = order_key(job)
  local number, held_by = match(call('HGET', ORDER_HOLDS, key) or '', '^(%d+) ([^+]*)')
  if held_by == match(job.id, '^[^+]*') then
    call('HDEL', ORDER_HOLDS, key)
  else
    number = format('%016d', next_fence())
  end
  job.order = string.sub(job.order, 1, 1) .. number .. key
  call('ZADD', ORDERS, '0', order_member(job))
end

local function has_predecessor(job)
  if job.order == NONE then return false end
  return (first_in_order(order_key(job)) or job.id) ~= job.id or call('HEXISTS', ORDER_HOLDS, order_key(job)) == 1
end

-- Returns whether the key may go on.
local function leave_order(job, is_dead)
  local holds = is_dead and string.sub(job.order, 1, 1) == 'h' and not has_predecessor(job)
  if holds then call('HSET', ORDER_HOLDS, order_key(job), string.sub(job.order, 2, 17) .. ' ' .. job.id) end
  call('ZREM', ORDERS, order_member(job))
  return not holds
end
