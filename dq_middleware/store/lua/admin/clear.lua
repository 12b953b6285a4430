-- Takes leases from their holders, or forgets what limits have counted, and wakes the jobs that wait for them.
--
--arg items  json  each is `RESOURCE MAX HOLDER` as `held` lists it, the resource of a counter, or `order:KEY`
--                  for a dead letter's hold on an InOrder key
--
-- Returns a list that says of each whether it was still there.

--writes
--include base
--include room
--include operators

local function clear(item)
  local guard, holder = parse_held(item)
  if holder then
    notify_key(guard.key)
    return end_lease(guard, holder)
  end
  local kind, key = match(item, '^([^:]*):(.*)$')
  if kind == Kind.THROTTLE then call('ZREM', TRIPPED, key) end
  if kind == 'order' then return release_order(key) end
  notify_key(key)
  local had_adapted = match(kind, '^' .. Kind.RATE) and call('DEL', adaptation_key({resource = item})) == 1
  return call('DEL', PREFIX .. item) == 1 or had_adapted == true
end

local function clear_all()
  allow_writes_when_full()
  local cleared = {}
  for index, item in ipairs(args.items) do cleared[index] = clear(item) end
  write_room()
  return cjson.encode(cleared)
end

return earlier_reply() or with_receipt(clear_all())
