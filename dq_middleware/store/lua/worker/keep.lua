-- Stores a copy of a message that a worker has from the broker, under that worker's claim. The copy is in no line.
-- If the claim lapses, the copy is woken like any other job. Nothing changes if the room has it already.
--
--arg id       text
--arg route    text
--arg sent     number    when the message was sent
--arg claim    text      in the form that jobs.lua gives, with the time in place of a fence
--arg message  text
--arg lease    duration

--include base
--include room

-- A worker holds only so many messages, and its jobs are what frees memory.
allow_writes_when_full()
if get_job(args.id) then return 'OK' end

local job = new_job(args.id, args.route, args.sent)
job.claim, job.live = args.claim, true
keep_message(job, args.message)
put_record(JOBS, job)
schedule('#' .. job.id, now + args.lease)
write_room()
return 'OK'
