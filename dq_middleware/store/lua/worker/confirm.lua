-- Settles the grants from admit_early.lua that a worker has had for a while.
--
--arg running  list  `{rules, holder}` for each job that is running, whose leases are then no longer tentative
--arg unused   list  the settlements that give back what the other jobs have not used
local changes = require('room.changes')

local ctx = require('call.context').open(args)
if ctx:earlier_reply() then return 'OK' end

for _, grant in ipairs(args.running) do
  ctx:call('ZREM', 'tentative', grant.holder)
  -- A job that has waited only because it was in doubt can now be decided.
  for _, guard in ipairs(require('guards.rules').decode_all(grant.rules)) do
    if guard.traits.is_exclusive then table.insert(ctx.freed, guard.resource) end
  end
end
changes.settle(ctx, require('guards.grants').guards_of(args.unused))
changes.write(ctx)
return ctx:write_receipt('OK')
