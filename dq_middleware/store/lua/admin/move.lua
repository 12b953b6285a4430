-- Gives one waiting job to another actor or queue. It keeps its place, its order, and any delay.
-- selected.lua has another argument.
--
--arg id         text
--arg old_route  text    its route when its message was read
--arg sent       number  and when it was sent. If either has changed, so has the message.
--arg route      text
--arg message    text
--
-- Returns `moved`, `running` or `gone`.

--writes
--include base
--include selected

local function move()
  allow_writes_when_full()
  local job, is_running = selected_job(args.id)
  if not job or job.route ~= args.old_route or job.sent ~= args.sent then return is_running and 'running' or 'gone' end
  local is_due = job.live or job.state == State.IN_LINE
  leave_lane(job)
  end_claim(job)
  -- No worker has this fingerprint, so one works out the guards anew, as after a deploy.
  if actor_of(job.route) ~= actor_of(args.route) then job.code = '????????' end
  job.route = args.route
  keep_message(job, args.message)
  if is_due then return_to_line(job) end
  return 'moved'
end

local earlier = earlier_reply()
if earlier then return earlier end
local verdict = move()
write_room()
return with_receipt(verdict)
