-- Returns for each of these dead letters its NUMBER in the order of its InOrder key (orders.lua), or empty text.
--
--arg ids  json

--include base
--include room

local numbers = {}
for index, id in ipairs(args.ids) do numbers[index] = (read_dead_order(id) or {}).number or '' end
return numbers
