-- Adds records to logs. One that a log has under the same id is replaced.
--
--arg logs  json  `{name, most, span, records}` for each, where a record is `[id, text]`
local history = require('logs.history')

local ctx = require('call.context').open(args)
-- An operator must be able to act when Redis is full, and the change must be on record.
if args.logs[1].name == require('constants.Key').ACTIONS then ctx:allow_writes_when_full() end
for _, log in ipairs(args.logs) do
  local before = ctx:take_fence(#log.records) - #log.records
  for index, record in ipairs(log.records) do
    history.add(ctx, log.name, record[1], record[2], string.format('%d', before + index))
  end
  history.trim(ctx, log.name, log.most, log.span)
end
return 'OK'
