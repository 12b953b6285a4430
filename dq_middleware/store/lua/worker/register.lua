-- Records the format, and the names and layers that a worker has. If an actor's layers may have changed,
-- workers look again at its waiting jobs, which were judged by the old ones.
--
--arg names         json  `{id, name}` for queues and actors
--arg fingerprints  json  `{id, fingerprint}` for actors. An empty fingerprint is for layers built for each job.
--arg is_leaving    flag  whether the worker is shutting down, in which case its layers are not recorded
--
-- Returns a Registration.

--include base
--include decisions
--include room
--include waking
--include aliases

local FINGERPRINTS = PREFIX .. 'fingerprints'

allow_writes_when_full()
if format_record == '' then
  format_record = Format.VERSION .. ' ' .. int(now)
  call('SET', FORMAT_KEY, format_record, 'PX', ttl(30 * DAY))
end
for _, item in ipairs(args.names) do record_name(item.id, item.name) end

local revised = {}
for _, item in ipairs(args.fingerprints) do
  local actor, fingerprint = item.id, item.fingerprint
  if fingerprint == '' or call('HGET', FINGERPRINTS, actor) ~= fingerprint then
    revised[actor] = true
    call('HINCRBY', REVISIONS, actor, '1')
    if not args.is_leaving then call('HSET', FINGERPRINTS, actor, fingerprint) end
  end
end
for _, key in ipairs({NAMES, FINGERPRINTS, REVISIONS}) do call('PEXPIRE', key, ttl(90 * DAY)) end

for _, route in ipairs(call('ZRANGE', ROUTES, '0', '-1')) do
  if revised[actor_of(route)] then
    call('HDEL', SWEEPS, route)
    schedule(route, '~', now)
  end
end
publish_schedules()

local aliases, stored = {}, call('HGETALL', ALIASES)
for index = 1, #stored, 2 do aliases[stored[index]] = stored[index + 1] end
return cjson.encode({now = int(now), format_record = format_record, aliases = aliases})
