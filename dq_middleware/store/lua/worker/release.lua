-- Settles a job's guards, and claims the jobs that this lets start. waking/turns.lua has more arguments.
--
--arg settlements  list
--
-- Returns a Woken, and then each claim's message.
local grants = require('guards.grants')

local ctx = require('call.context').open(args)
local earlier = ctx:earlier_reply()
if earlier then return require('waking.turns').with_messages(ctx, earlier) end

local guards = grants.guards_of(args.settlements)
if not grants.has_waiters(ctx, guards) then
  return {ctx:write_receipt(cjson.encode({findings = grants.settle(ctx, guards)}))}
end

local turns = require('waking.turns')
turns.begin(ctx)
return turns.wake(ctx, {findings = require('room.changes').settle(ctx, guards)}, true)
