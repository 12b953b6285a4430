-- Cancels waiting jobs. A worker then skips each, which settles its result and its group.
--
--arg ids       json
--arg until_at  number  jobs that began to wait after this time are left alone
--arg discards  flag    whether to delete them here and now, for jobs that no worker will serve
--arg history   json    `{name, most, span, record}` for the log that is to have them, or `{}`.
--                      The record gets each job's route and tenant in place of its closing brace.
--
-- Returns a Cancellation.
--writes
local history = require('logs.history')
local life = require('room.life')

local ctx = require('call.context').open(args)
local log = args.history.name and args.history

local function cancel(id)
  local job, is_running = require('room.operators').chosen_job(ctx, id, args.until_at)
  if not job then return is_running and 'running' end
  local is_news = not require('room.marks').has(job, require('constants.Mark').CANCELLED)
  if log and is_news then
    local record = string.format('%s,"route":"%s","tenant":"%s"}', log.record:sub(1, -2), job.route, job.tenant)
    history.add(ctx, log.name, require('call.ids').message_of(job.id), record, ctx:take_fence())
  end
  if args.discards then
    life.finish(ctx, job, 'discarded')
  elseif is_news then
    life.cancel(ctx, job)
  end
  return (is_news or args.discards) and 'ended'
end

local function cancel_all()
  ctx:allow_writes_when_full()
  local counts = {ended = 0, running = 0}
  for _, id in ipairs(args.ids) do
    local result = cancel(id)
    if result then counts[result] = counts[result] + 1 end
  end
  if log then history.trim(ctx, log.name, log.most, log.span) end
  require('room.changes').write(ctx)
  if args.discards then require('waking.sweeps').end_if_empty(ctx) end
  return cjson.encode(counts)
end

return ctx:earlier_reply() or ctx:write_receipt(cancel_all())
