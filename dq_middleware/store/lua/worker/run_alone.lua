-- Records that a suspect runs alone in its process. If its claim now lapses, that counts as its own crash.
--
--arg id     text
--arg claim  text
local jobs = require('room.jobs')

local ctx = require('call.context').open(args)
local job = jobs.get(ctx, args.id)
if job and job.is_claimed and job.claim == args.claim then
  require('room.marks').add(job, require('constants.Mark').ALONE)
  jobs.put(ctx, job)
  require('room.changes').write(ctx)
end
return 'OK'
