-- Returns for each of these dead letters its number in the order of its InOrder key, or empty text.
--
--arg ids  json
local ctx = require('call.context').open(args)
local numbers = {}
for index, id in ipairs(args.ids) do numbers[index] = (require('room.dead_orders').get(ctx, id) or {}).number or '' end
return numbers
