-- Says how a job set's `with` block stands.
--
--arg id     text
--arg state  text  `open`, `closed`, or `abandoned` if it has ended with an error
local set_life = require('room.set_life')

local ctx = require('call.context').open(args)
ctx:allow_writes_when_full()
local set = require('room.sets').get(ctx, args.id)
-- A sign of life may be overtaken by the call that closes the set.
if not set or set.finished_at > 0 or (set.open_until == 0 and set.is_in_doubt == 0) then return 'OK' end
set.is_in_doubt = 0
if args.state == 'open' then set_life.keep_open(ctx, set) else set_life.close(ctx, set, args.state == 'abandoned') end
require('room.changes').write(ctx)
return 'OK'
