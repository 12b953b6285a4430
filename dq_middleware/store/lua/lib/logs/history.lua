-- Logs that keep their latest records, each under an id. logs.py names them, and a record is JSON.
local bulk = require('call.bulk')
local int = require('call.units').int

local history = {}

-- More than a call adds, so that a log comes down to a lower cap.
local DROPPED_PER_CALL = 200

-- Returns the hash of the records, and the sorted set of their ids by time.
function history.keys_of(name)
  return 'log:' .. name, 'log-order:' .. name
end

function history.add(ctx, name, id, record, time)
  local records, order = history.keys_of(name)
  ctx:call('HSET', records, id, record)
  ctx:call('ZADD', order, time, id)
end

function history.remove(ctx, name, ids)
  local records, order = history.keys_of(name)
  bulk.call(ctx, 'HDEL', records, ids)
  bulk.call(ctx, 'ZREM', order, ids)
end

-- Follows additions. The log keeps `most` records, each for `span`.
function history.trim(ctx, name, most, span)
  local records, order = history.keys_of(name)
  local excess = math.max(ctx:call('ZCARD', order) - most, ctx:call('ZCOUNT', order, '-inf', int(ctx.now - span)))
  if excess > 0 then
    history.remove(ctx, name, ctx:call('ZRANGE', order, '0', int(math.min(excess, DROPPED_PER_CALL) - 1)))
  end
  ctx:call('PEXPIRE', records, ctx:ttl(span))
  ctx:call('PEXPIRE', order, ctx:ttl(span))
end

-- Whether an operator has cancelled a job that was not in the waiting room. A worker may not have it yet.
function history.is_cancel_requested(ctx, id)
  return ctx:call('ZSCORE', select(2, history.keys_of(require('constants.Key').CANCELS)), id) ~= false
end

return history
