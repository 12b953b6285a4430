-- Counts members of job sets that have ended on their way back from the broker, after a requeue or a replay.
--
--arg members  json  `[set's id, job's id, outcome in room/life.lua]` for each
local OUTCOMES = require('room.life').OUTCOMES

local ctx = require('call.context').open(args)
if ctx:earlier_reply() then return 'OK' end
ctx:allow_writes_when_full()
for _, member in ipairs(args.members) do
  local set = require('room.sets').get(ctx, member[1])
  if set then require('room.membership').end_outside(ctx, set, member[2], OUTCOMES[member[3]].counts_as) end
end
require('room.changes').write(ctx)
return ctx:write_receipt('OK')
