-- Cancels a job set, at a cost that does not grow with its size. One that is at rest stays as it is.
--
--arg id    text  or empty, to go by the name
--arg name  text
--
-- Returns its `progress`, and the number of a `notice` if workers may have members.
-- For an unknown set it returns nothing.
--writes
local sets = require('room.sets')

local ctx = require('call.context').open(args)
ctx:allow_writes_when_full()
local set = sets.find(ctx, args.id, args.name)
if not set then return nil end
if set.cancelled_at == 0 and set.kept_until == 0 then
  require('room.set_life').cancel(ctx, set)
  require('room.changes').write(ctx)
end
local may_run = set.kept_until == 0 and ctx:call('EXISTS', 'claims') == 1
local notice = may_run and require('controls.notices').give(ctx) or nil
return cjson.encode({progress = sets.progress(ctx, set), notice = notice})
