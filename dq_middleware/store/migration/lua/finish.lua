-- Opens the namespace in its new format.
local formats = require('migration.formats')

local ctx = formats.open_for_step(args)
-- As after an outage, the jobs that have piled up take turns where they would be skipped.
require('controls.hold_ups').record(ctx, 'outage', ctx.now)
require('controls.notices').give(ctx)
formats.write_record(ctx, '')
return 'OK'
