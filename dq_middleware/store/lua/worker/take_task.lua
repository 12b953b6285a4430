-- Gives a long task, such as the repair, to one worker at a time. It works in any format.
--
--arg name     text
--arg worker   text
--arg span     duration  for how long the worker has the task from now on. With 0 it lets go.
--arg ends     text      the key that asks for the task, if that is to be deleted
--arg seen_at  number    when the worker began. A request from after that time stays.
--
-- Returns the time if the worker has the task, and otherwise nothing.
local ctx = require('call.context').open_in_any_format(args)
ctx:allow_writes_when_full()
if (ctx:call('GET', args.name) or args.worker) ~= args.worker then return nil end
if args.ends ~= '' and (tonumber(ctx:call('GET', args.ends)) or 0) <= args.seen_at then ctx:call('DEL', args.ends) end
if args.span == 0 then
  ctx:call('DEL', args.name)
else
  ctx:call('SET', args.name, args.worker, 'PX', string.format('%d', args.span / 1000))
end
return string.format('%d', ctx.now)
