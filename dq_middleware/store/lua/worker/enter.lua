-- Takes a job straight into the waiting room. room/entrance.lua declares the arguments that describe it.
--
--arg names     list    `[id, name]` for its queue and actor, the first time
--arg until_at  number  when the sender stops waiting. A Redis that was frozen gets to the call later, when the sender
--                      has raised an error or has sent the job through the broker.
--
-- Returns the verdict, or the time if that is too late.
local backlog = require('room.backlog')

local ctx = require('call.context').open(args, args.order_key ~= '' and args.order_key)
local earlier = ctx:earlier_reply() or ctx.now > (args.until_at or math.huge) and string.format('%d', ctx.now)
if earlier then return earlier end

local verdict = backlog.append(ctx, args, false) and 'entered' or require('room.entrance').enter(ctx)
backlog.write(ctx)
if args.names[1] and verdict == 'entered' then require('logs.names').record(ctx, args.names) end
return ctx:write_receipt(verdict)
