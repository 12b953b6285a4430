-- Takes leases from their holders, or forgets what limits have counted, and wakes the jobs that wait for them.
--
-- ARGV[4..]  for each, `RESOURCE MAX HOLDER` as `held` lists it, or the resource of a counter
--
-- Returns a digit for each: 1 if it was still there.

--include base
--include guards

local function clear(item)
  local kind, key, limit, holder = match(item, '^([lc]):(%S+) (%d+) (.+)$')
  if holder then return end_lease(read_guard({kind, 'w', key, 0, tonumber(limit)}), holder) end
  kind, key = match(item, '^([^:]*):(.*)$')
  if kind == 't' then call('ZREM', TRIPPED, key) end
  poke_lines(key, '')
  return call('DEL', V .. item) == 1
end

local function clear_all()
  allow_writes_when_full()
  local digits = {}
  for index = 4, #ARGV do digits[#digits + 1] = clear(ARGV[index]) and '1' or '0' end
  publish_agendas()
  return table.concat(digits)
end

return earlier_reply() or with_receipt(clear_all())
