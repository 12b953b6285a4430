-- Keeps the leases and claims of a process that is alive but cannot renew them, because a job holds its GIL.
-- Its companion process calls this, and knows only the process's name.
--
--arg worker  text
--arg lease   duration
--
-- room:vouched  sorted set of such processes, by when their companion's word runs out. Claims are not listed by
--               worker, so each is checked against this when it is about to lapse.

--include base
--include guards

write_pulse(true)
call('ZREMRANGEBYSCORE', VOUCHED, '-inf', int(lease_time))
call('ZADD', VOUCHED, int(now + args.lease), args.worker)
call('PEXPIRE', VOUCHED, ttl(LONGEST_SILENCE))

-- Processes that renew their own leases seldom let them come this close to their end.
local soon = int(now + args.lease * 0.7)
for _, listing in ipairs({HELD, PROBES}) do
  for _, member in ipairs(call('ZRANGEBYSCORE', listing, '(' .. int(lease_time), soon)) do
    if match(member, '%S+$') == args.worker then
      local guard, holder = parse_held(member)
      local span = min(args.lease, (tonumber(call('ZSCORE', LEASE_ENDS, member)) or NEVER) - now)
      if span > 0 and holds_lease(guard, holder) then set_lease(guard, holder, span) end
    end
  end
end
return 'OK'
