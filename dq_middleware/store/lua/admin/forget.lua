-- Removes records from logs.
--
--arg names     json    of the logs
--arg ids       json
--arg until_at  number  later records stay
--writes
local history = require('logs.history')

local ctx = require('call.context').open(args)
ctx:allow_writes_when_full()
for _, name in ipairs(args.names) do
  local old = {}
  for index, time in ipairs(require('call.bulk').call(ctx, 'ZMSCORE', select(2, history.keys_of(name)), args.ids)) do
    if time and tonumber(time) <= args.until_at then old[#old + 1] = args.ids[index] end
  end
  history.remove(ctx, name, old)
end
return 'OK'
