-- For keys that several processes keep alive.
local units = require('call.units')

local expiry = {}

-- Processes may differ in how long they need the key, and a short time must not cut a long one off.
function expiry.extend(ctx, key, span)
  if ctx:call('PTTL', key) * 1000 < span + (ctx.is_clock_set and units.DAY or units.SECOND) then
    ctx:call('PEXPIRE', key, ctx:ttl(span * 2))
  end
end

return expiry
