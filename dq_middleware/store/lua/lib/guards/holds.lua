-- What a provider's refusals have done to a rate limit's key.
--
-- A hold is the time until which RetryAfter stops the key. While it is there with a time that has passed, the jobs
-- that start are watched: they report a success. The key's refusals have the last one's time (`at`) and job (`by`),
-- the time of the last one of another job (`other_at`), and the start of the last watched job that `succeeded_at`.
local holds = {}

-- Returns 0 if there is none.
function holds.ends_at(ctx, key)
  ctx.holds = ctx.holds or {}
  ctx.holds[key] = ctx.holds[key] or tonumber(ctx:call('GET', 'hold:' .. key)) or 0
  return ctx.holds[key]
end

function holds.read_refusals(ctx, key)
  local at, by, other_at, succeeded_at =
    unpack(ctx:call('HMGET', 'refusals:' .. key, 'at', 'by', 'other_at', 'succeeded_at'))
  return {
    at = tonumber(at) or 0, by = by, other_at = tonumber(other_at) or 0, succeeded_at = tonumber(succeeded_at) or 0,
  }
end

function holds.record_success(ctx, key, granted_at)
  local refusals = holds.read_refusals(ctx, key)
  if refusals.at > 0 and granted_at > refusals.succeeded_at then
    ctx:call('HSET', 'refusals:' .. key, 'succeeded_at', string.format('%d', granted_at))
  end
  -- One success after the last refusal is all that has to be known.
  if granted_at >= refusals.at and holds.ends_at(ctx, key) <= ctx.now then
    ctx:call('DEL', 'hold:' .. key)
    ctx.holds[key] = 0
  end
end

return holds
