-- Records that a worker is alive and what it serves, and gives it what operators have decided (notices.lua).
--
--arg worker       text
--arg served       text      as in waking.lua, or empty if the worker is leaving
--arg span         duration  for how long it counts as alive
--arg heard        number    the number of the last notice that it has acted on
--arg interrupted  json      the ids of the cancelled jobs that it has just interrupted
--arg report       json      `{record, counts}` for the log of workers and for activity.lua, or `{}`
--
-- Returns a Notice.
--
-- room:interrupting:JOB_ID  is there for a minute after a worker has interrupted the job

--include base
--include guards
--include records
--include control_index
--include schedule
--include history
--include notices
--include activity

local CANCELS_A_CALL, MOST_WORKERS_LISTED = 500, 10000

allow_writes_when_full()
if args.served == '' then
  call('ZREM', WORKERS, args.worker)
  remove_from_log(Key.WORKERS, {args.worker})
  return '{}'
end
drop_lapsed_leases()
for _, id in ipairs(args.interrupted) do call('SET', ROOM .. 'interrupting:' .. id, '1', 'PX', ttl(60 * SECOND)) end

local reply = {number = call('GET', NOTICE) or '0', paused_actors = paused_actors(), cancels = {}}
local cancels = call(
  'ZRANGEBYSCORE', select(2, log_keys(Key.CANCELS)), '(' .. int(args.heard), '+inf', 'WITHSCORES',
  'LIMIT', '0', int(CANCELS_A_CALL)
)
for index = 1, #cancels, 2 do reply.cancels[(index + 1) / 2] = {cancels[index], int(tonumber(cancels[index + 1]))} end
if #reply.cancels == CANCELS_A_CALL then reply.number = reply.cancels[CANCELS_A_CALL][2] end

if tonumber(reply.number) == args.heard then call('ZADD', WORKERS, int(max(now, args.heard)), args.worker) end
call('ZADD', SERVED, 'GT', int(now + args.span), args.served)
call('ZREMRANGEBYSCORE', WORKERS, '-inf', int(now - 3600 * SECOND))
call('ZREMRANGEBYSCORE', SERVED, '-inf', int(now))
call('PEXPIRE', WORKERS, ttl(3600 * SECOND))
call('PEXPIRE', SERVED, ttl(30 * DAY))
if args.report.record then
  add_to_log(Key.WORKERS, args.worker, args.report.record, int(now))
  trim_log(Key.WORKERS, MOST_WORKERS_LISTED, 60 * SECOND)
  record_activity(args.report.counts)
end
return cjson.encode(reply)
