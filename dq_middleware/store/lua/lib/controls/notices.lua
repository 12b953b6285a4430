-- What workers must know without asking for each job: which actors are paused, and which jobs are cancelled.
local Key = require('constants.Key')
local schedule = require('room.schedule')
local units = require('call.units')

local notices = {}

-- Has every worker check in. Returns the notice's number, which is a time.
function notices.give(ctx)
  local number = ctx:take_fence()
  ctx:call('SET', 'notice', number, 'PX', ctx:ttl(30 * units.DAY))
  schedule.notify_workers(ctx, Key.NOTICE, ctx.now)
  return number
end

return notices
