-- Cancels waiting jobs. A worker then skips each, which settles its result and its group.
-- selected.lua has another argument.
--
--arg ids       json
--arg discards  flag  whether to delete them here and now, for jobs that no worker will serve
--arg history   json  `{name, most, span, record}` for the log that is to have them, or `{}`.
--                    The record gets each job's route in place of its closing brace.
--
-- Returns a Cancellation.

--writes
--include base
--include selected
--include history

local history = args.history.name and args.history

local function cancel(id)
  local job, is_running = selected_job(id)
  if not job then return is_running and 'running' end
  for _, guard in ipairs(job.guards) do
    if KINDS[guard.kind].acts_at_send then KINDS[guard.kind].settle(guard, {ending = 'ended', holder = job.id}) end
  end
  local is_news = not has_mark(job, Mark.CANCELLED)
  if history and is_news then
    local record = format('%s,"route":"%s"}', string.sub(history.record, 1, -2), job.route)
    add_to_log(history.name, match(job.id, '^[^+]*'), record, next_fence())
  end
  if args.discards then
    remove_job(job)
  elseif is_news then
    add_mark(job, Mark.CANCELLED)
    return_to_line(job)
  end
  return (is_news or args.discards) and 'ended'
end

local function cancel_all()
  allow_writes_when_full()
  local counts = {ended = 0, running = 0}
  for _, id in ipairs(args.ids) do
    local result = cancel(id)
    if result then counts[result] = counts[result] + 1 end
  end
  if history then trim_log(history.name, history.most, history.span) end
  write_room()
  return cjson.encode(counts)
end

return earlier_reply() or with_receipt(cancel_all())
