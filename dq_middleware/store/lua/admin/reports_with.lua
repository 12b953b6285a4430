-- Searches one page of the workers' latest reports, so that only those of interest need to be read.
--
--arg text    text  what to look for
--arg cursor  text  `0` at first
--
-- Returns the next cursor (`0` at the end), and then the name of each worker whose report has the text.
local REPORTS_PER_CALL = '50'

local ctx = require('call.context').open(args)
local reports = require('logs.history').keys_of(require('constants.Key').WORKERS)
local cursor, found = unpack(ctx:call('HSCAN', reports, args.cursor, 'COUNT', REPORTS_PER_CALL))
local reply = {cursor}
for index = 1, #found, 2 do
  if found[index + 1]:find(args.text, 1, true) then reply[#reply + 1] = found[index] end
end
return reply
