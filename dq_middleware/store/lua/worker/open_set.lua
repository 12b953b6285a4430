-- Opens a job set.
--
--arg id               text
--arg name             text      percent-encoded
--arg span             duration  within which the sender must call keep_set.lua
--arg kept_for         duration  once it has finished
--arg on_finish        text      the message, or empty
--arg on_finish_id     text
--arg on_finish_route  text
--arg names            list      as in enter.lua
--
-- Returns `opened`, `taken` if a set of that name has not finished, or `same id` if another set has the id.
local set_life = require('room.set_life')
local sets = require('room.sets')

local ctx = require('call.context').open(args)

local earlier = sets.find(ctx, '', args.name)
if earlier and earlier.id == args.id then return 'opened' end
if earlier and earlier.finished_at == 0 then return 'taken' end
if ctx:call('EXISTS', 'set:' .. args.id) == 1 then return 'same id' end

local set = sets.new(ctx, args.id, args.name)
set.opened_at, set.span, set.kept_for = tonumber(ctx:take_fence()), args.span, args.kept_for
if args.on_finish ~= '' then
  ctx:call('HSET', 'set:' .. set.id, 'on_finish', args.on_finish, 'on_finish_id', args.on_finish_id,
    'on_finish_route', args.on_finish_route)
  require('logs.names').record(ctx, args.names)
end
set_life.activate(ctx, set)
set_life.keep_open(ctx, set)
require('room.changes').write(ctx)
return 'opened'
