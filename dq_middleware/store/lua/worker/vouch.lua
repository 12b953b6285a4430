-- Keeps the leases and claims of a process that is alive but cannot renew them, because a job holds its GIL.
-- Its companion process calls this, and knows only the process's name. Claims are not listed by worker, so each is
-- checked against `vouched` when it is about to lapse.
--
--arg worker  text
--arg lease   duration
local holders = require('guards.holders')
local int = require('call.units').int
local lease_listing = require('guards.lease_listing')
local leases = require('guards.leases')
local silences = require('guards.silences')

local ctx = require('call.context').open(args)
silences.write_pulse(ctx, true)
local lease_time = int(silences.lease_time(ctx))
ctx:call('ZREMRANGEBYSCORE', 'vouched', '-inf', lease_time)
ctx:call('ZADD', 'vouched', int(ctx.now + args.lease), args.worker)
ctx:call('PEXPIRE', 'vouched', ctx:ttl(silences.LONGEST))

-- Processes that renew their own leases seldom let them come this close to their end.
local soon = int(ctx.now + args.lease * 0.7)
for _, listing in ipairs(lease_listing.NAMES) do
  for _, member in ipairs(ctx:call('ZRANGEBYSCORE', listing, '(' .. lease_time, soon)) do
    local guard, holder = lease_listing.decode(member)
    if guard and holders.decode(holder).worker == args.worker then
      local span = math.min(args.lease, (tonumber(ctx:call('ZSCORE', 'lease-ends', member)) or math.huge) - ctx.now)
      if span > 0 and leases.is_live(ctx, guard, holder) then leases.write(ctx, guard, holder, span) end
    end
  end
end
return 'OK'
