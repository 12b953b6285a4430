-- Returns what the live workers serve. Workers that are alike count once.
local ctx = require('call.context').open(args)
return ctx:call('ZRANGEBYSCORE', 'served', string.format('(%d', ctx.now), '+inf')
