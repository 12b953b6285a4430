-- What the dead letter of an InOrder job needs in order to return to its key's order (replay.lua). It is JSON.
local ids = require('call.ids')
local orders = require('room.orders')
local ranks = require('room.ranks')

local dead_orders = {}

local function key_of(id)
  return 'dead-order:' .. ids.message_of(id)
end

function dead_orders.get(ctx, id)
  local is_json, dead = pcall(cjson.decode, ctx:call('GET', key_of(id)) or '')
  return is_json and type(dead) == 'table' and dead or nil
end

-- The job is still in its order. Once the broker has dropped the dead letter, nobody can retry it.
function dead_orders.record(ctx, job, may_block)
  local earlier, span = dead_orders.get(ctx, job.id), ctx.args.dead_letter_span
  local dead = {
    -- A job that fails again is still older than the dead letters that were sent after it.
    number = earlier and earlier.number or job.order_number, blocks_order = job.blocks_order, key = job.order_key,
    route = job.route, code = job.code, rank = ranks.encode(job),
    weight = require('room.tenants').get(ctx, job.tenant).weight,
  }
  ctx:call('SET', key_of(job.id), cjson.encode(dead), 'PX', ctx:ttl(span or 90 * require('call.units').DAY))
  if may_block and job.blocks_order and not orders.has_predecessor(ctx, job) then
    orders.block(ctx, job.order_key, job.order_number, job.id, span and ctx.now + span)
  end
end

function dead_orders.record_replay(ctx, id, dead, letter)
  dead.replayed = letter
  ctx:call('SET', key_of(id), cjson.encode(dead), 'KEEPTTL')
end

-- A replayed job goes to the back, as a new one does. But if a later dead letter blocks the key, it stays ahead of
-- that, and this returns its number.
function dead_orders.number_for_replay(ctx, id, dead)
  local block = orders.block_of(ctx, dead.key)
  local blocker = block and block.id ~= ids.message_of(id) and dead_orders.get(ctx, block.id)
  return blocker and dead.number < blocker.number and dead.number < block.number and dead.number or nil
end

return dead_orders
