-- Records that an outage has lasted until now, so that the jobs that it has held up take turns.
local ctx = require('call.context').open(args)
ctx:allow_writes_when_full()
require('controls.hold_ups').record(ctx, 'outage', ctx.now)
return 'OK'
