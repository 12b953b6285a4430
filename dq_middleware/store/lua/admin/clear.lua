-- Takes leases from their holders, or forgets what limits have counted, and wakes the jobs that wait for them.
--
--arg items  json  each is `RESOURCE MAX HOLDER` as `held` lists it, or the resource of a counter
--
-- Returns a list that says of each whether it was still there.

--include base
--include decisions

local function clear(item)
  local kind, key, limit, holder = match(item, '^(%l):(%S+) (%d+) (.+)$')
  if holder then return end_lease(read_guard({kind, Action.WAIT, key, 0, tonumber(limit)}), holder) end
  kind, key = match(item, '^([^:]*):(.*)$')
  if kind == Kind.THROTTLE then call('ZREM', TRIPPED, key) end
  notify_lines(key, '')
  return call('DEL', PREFIX .. item) == 1
end

local function clear_all()
  allow_writes_when_full()
  local cleared = {}
  for index, item in ipairs(args.items) do cleared[index] = clear(item) end
  publish_schedules()
  return cjson.encode(cleared)
end

return earlier_reply() or with_receipt(clear_all())
