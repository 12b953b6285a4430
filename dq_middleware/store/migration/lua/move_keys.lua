-- Moves keys out of format 1.
--
--arg moves  json  for each, its old name and then its new ones. A key with none is deleted.
local ctx = require('migration.formats').open_for_step(args)
for _, move in ipairs(args.moves) do require('migration.states').move(ctx, move[1], {unpack(move, 2)}) end
return 'OK'
