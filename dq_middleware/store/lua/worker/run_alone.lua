-- Records that a suspect runs alone in its process. If its claim now lapses, that counts as its own crash.
--
--arg id     text
--arg claim  text

--include base
--include room

local job = get_job(args.id)
if job and job.live and job.claim == args.claim then
  add_mark(job, Mark.ALONE)
  put_record(JOBS, job)
  write_room()
end
return 'OK'
