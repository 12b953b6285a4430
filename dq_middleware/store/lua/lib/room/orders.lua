-- The order of the jobs of each InOrder key, as members `KEY NUMBER JOB_ID`. Only the first job is in a cohort.
--
-- A job's `order_number` is a time with 16 digits. If it `blocks_order`, its dead letter blocks the key, and that
-- block is `NUMBER JOB_ID`.
local bulk = require('call.bulk')
local ids = require('call.ids')
local schedule = require('room.schedule')

local orders = {}

function orders.member_of(job)
  return job.order_key .. ' ' .. job.order_number .. ' ' .. job.id
end

-- Returns the job's id, its number and the key.
function orders.decode_member(member)
  local key, number, id = member:match('^(%S+) (%d+) (%S+)$')
  return id, number, key
end

-- The ids of the key's first jobs.
function orders.first_ids(ctx, key, count)
  local found = bulk.members_with(ctx, 'orders', key .. ' ', count)
  for index, member in ipairs(found) do found[index] = orders.decode_member(member) or '' end
  return found
end

-- Returns the `number` and the `id` of the dead letter that blocks the key, or nothing.
function orders.block_of(ctx, key)
  local number, id = string.match(ctx:call('HGET', 'order-blocks', key) or '', '^(%d+) (%S+)$')
  return number and {number = number, id = ids.message_of(id)}
end

function orders.has_predecessor(ctx, job)
  if not job.order_key then return false end
  return (orders.first_ids(ctx, job.order_key, 1)[1] or job.id) ~= job.id or orders.block_of(ctx, job.order_key) ~= nil
end

function orders.block(ctx, key, number, id, ends)
  ctx:call('HSET', 'order-blocks', key, number .. ' ' .. id)
  if ends then schedule.set(ctx, schedule.UNBLOCK .. key, ends) end
end

-- Returns whether the key was blocked.
function orders.unblock(ctx, key)
  schedule.set(ctx, schedule.UNBLOCK .. key, false)
  return ctx:call('HDEL', 'order-blocks', key) == 1
end

-- A job goes to the back, unless it has a `number` or is the dead letter that blocks the key. A delayed job's number
-- is the time when it is due, so that it takes its place then without anyone's help.
function orders.add(ctx, job, number, delay)
  local block = orders.block_of(ctx, job.order_key)
  if block and block.id == ids.message_of(job.id) then
    orders.unblock(ctx, job.order_key)
    number = block.number
  end
  -- Fences run a little ahead of the clock, and a job that is sent just when this one is due must come after it.
  job.order_number = number or string.format('%016d', ctx:take_fence() + math.max(0, (delay or 0) - 1000))
  ctx:call('ZADD', 'orders', '0', orders.member_of(job))
end

function orders.remove(ctx, job)
  ctx:call('ZREM', 'orders', orders.member_of(job))
end

return orders
