-- Stores a copy of a message that a worker has from the broker, under that worker's claim. The copy is in no line.
-- If the claim lapses, the copy is woken like any other job. Nothing changes if the room has it already.
--
--arg id       text
--arg route    text
--arg sent     number    when the message was sent
--arg claim    text      a token (room/claims.lua), with the time in place of a fence
--arg message  text
--arg lease    duration
local jobs = require('room.jobs')

local ctx = require('call.context').open(args)
-- A worker has only so many messages, and its jobs are what frees memory.
ctx:allow_writes_when_full()
if jobs.get(ctx, args.id) then return 'OK' end
local job = jobs.new(ctx, args.id, args.route, args.sent)
require('room.life').enter(ctx, job, {message = args.message, claim = args.claim})
require('room.changes').write(ctx)
return 'OK'
