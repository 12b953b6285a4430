-- Puts the dead letter of an InOrder job straight back into the order of its key. Through the broker, workers' threads
-- would race to do that. The job has no guards here, so a worker works them out when its turn has come.
--
--arg id         text
--arg letter     text    a digest of the dead letter
--arg dead_sent  number  when the attempt that failed was sent
--arg sent       number  and the time in the new message
--arg message    text
--
-- Returns `replayed`, `earlier` if this dead letter has been replayed before, or `unknown`.

--writes
--include base
--include room

local function replay()
  allow_writes_when_full()
  local id, stored = args.id, get_job(args.id)
  -- The broker has a dead letter a moment before its job leaves the room.
  if stored and stored.sent == args.dead_sent and stored.order ~= NONE then
    remove_job(stored, 'dead')
  elseif stored then
    id = id .. '+' .. int(args.sent)
  end
  local dead = read_dead_order(args.id)
  if not dead then return 'unknown' end
  if dead.replayed == args.letter then return 'earlier' end
  dead.replayed = args.letter
  call('SET', dead_order_key(args.id), cjson.encode(dead), 'KEEPTTL')

  local job = new_job(id, dead.route, args.sent)
  job.code, job.marks = dead.code, Mark.SCHEDULED .. Mark.PILED_UP
  set_rank(job, dead.rank)
  count_for_tenant(job.tenant, 1, dead.weight)
  keep_message(job, args.message)
  rejoin_order(job, dead)
  take_position(job)
  start_next_in_order(dead.key)
  return 'replayed'
end

local earlier = earlier_reply()
if earlier then return earlier end
local verdict = replay()
write_room()
return with_receipt(verdict)
