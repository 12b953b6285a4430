-- Says how a notice has been received.
--
--arg number  number
--arg span    duration  a worker that had been silent for longer by then is taken to be dead
--arg id      text      of the job that the notice cancels, or empty
--
-- Returns how many workers have yet to act on it, and 1 if one has interrupted the job.
local int = require('call.units').int

local ctx = require('call.context').open(args)
return {
  ctx:call('ZCOUNT', 'workers', int(args.number - args.span), '(' .. int(args.number)),
  ctx:call('EXISTS', 'interrupting:' .. args.id),
}
