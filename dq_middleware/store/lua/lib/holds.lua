-- What a provider's refusals have done to a rate limit's key.
--
-- hold:KEY           the time until which RetryAfter holds the key. While it is there with a time that has passed,
--                    the jobs that start are watched: they report a success.
-- room:refusals:KEY  hash of the last refusal's time (`at`) and job (`by`), the time of the last one of another job
--                    (`other_at`), and the start of the last watched job that succeeded (`succeeded_at`)

local function hold_key(key)
  return PREFIX .. 'hold:' .. key
end

local function refusals_key(key)
  return PREFIX .. Key.ROOM .. 'refusals:' .. key
end

local function hold_time(key)
  return tonumber(call('GET', hold_key(key))) or 0
end

local function read_refusals(key)
  local fields = call('HMGET', refusals_key(key), 'at', 'by', 'other_at', 'succeeded_at')
  local at, by, other_at, succeeded_at = unpack(fields)
  return {
    at = tonumber(at) or 0, by = by, other_at = tonumber(other_at) or 0, succeeded_at = tonumber(succeeded_at) or 0,
  }
end

local function note_success(key, granted_at)
  local refusals = read_refusals(key)
  if refusals.at > 0 and granted_at > refusals.succeeded_at then
    call('HSET', refusals_key(key), 'succeeded_at', int(granted_at))
  end
  -- One success after the last refusal is all that has to be known.
  if granted_at >= refusals.at and hold_time(key) <= now then call('DEL', hold_key(key)) end
end
