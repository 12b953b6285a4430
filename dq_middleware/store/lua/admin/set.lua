-- Reads one job set, at a cost that does not grow with its size.
--
--arg id      text    or empty, to go by the name
--arg name    text
--arg offset  number  how many of its failed members to pass over, the latest first
--arg count   number  and how many to return
--
-- Returns its `id`, its `progress`, and `[id, time]` in `failed`. For an unknown set it returns nothing.
local int = require('call.units').int
local sets = require('room.sets')

local ctx = require('call.context').open(args)
local set = sets.find(ctx, args.id, args.name)
if not set then return nil end
local failed = {}
local found = args.count > 0
  and ctx:call('ZREVRANGE', 'set-failed:' .. set.id, int(args.offset), int(args.offset + args.count - 1), 'WITHSCORES')
for index = 1, found and #found or 0, 2 do failed[#failed + 1] = {found[index], int(tonumber(found[index + 1]))} end
return cjson.encode({id = set.id, progress = sets.progress(ctx, set), failed = failed})
