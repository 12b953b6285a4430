-- Records the format, and the names and layers that a worker has. If an actor's layers may have changed,
-- workers look again at its waiting jobs, which were judged by the old ones.
--
-- ARGV[4]  JSON [[ID, NAME], ...] of queues and actors
-- ARGV[5]  JSON [[ACTOR_ID, FINGERPRINT], ...]; an empty fingerprint is for layers built for each job
-- ARGV[6]  `leaving` if the worker is shutting down: its layers are not recorded then
--
-- Returns JSON [NOW, FORMAT_RECORD, [QUEUE, ALIAS, ...]]. The record changes when Redis has lost it, and workers
-- then enrol again.

--include base
--include guards
--include room
--include waking
--include aliases

local FINGERPRINTS = V .. 'fingerprints'

allow_writes_when_full()
if format_record == '' then
  format_record = FORMAT .. ' ' .. int(now)
  call('SET', FORMAT_KEY, format_record, 'PX', ttl(30 * DAY))
end
for _, item in ipairs(cjson.decode(ARGV[4])) do record_name(item[1], item[2]) end

local revised = {}
for _, item in ipairs(cjson.decode(ARGV[5])) do
  local actor, fingerprint = item[1], item[2]
  if fingerprint == '' or call('HGET', FINGERPRINTS, actor) ~= fingerprint then
    revised[actor] = true
    call('HINCRBY', REVISIONS, actor, '1')
    if ARGV[6] ~= 'leaving' then call('HSET', FINGERPRINTS, actor, fingerprint) end
  end
end
for _, key in ipairs({NAMES, FINGERPRINTS, REVISIONS}) do call('PEXPIRE', key, ttl(90 * DAY)) end

for _, route in ipairs(call('ZRANGE', ROUTES, '0', '-1')) do
  if revised[actor_of(route)] then
    call('HDEL', SWEEPS, route)
    schedule(route, '~', now)
  end
end
publish_agendas()
return cjson.encode({int(now), format_record, call('HGETALL', ALIASES)})
