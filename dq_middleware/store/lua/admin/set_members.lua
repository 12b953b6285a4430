-- Reads a page of the ids that have joined a job set. A cancel takes ids away, and so does the set's rest.
--
--arg id     text
--arg first  number
--arg count  number
local int = require('call.units').int

local ctx = require('call.context').open(args)
return ctx:call('LRANGE', 'set-members:' .. args.id, int(args.first), int(args.first + args.count - 1))
