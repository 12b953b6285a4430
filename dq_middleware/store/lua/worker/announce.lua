-- The sender's part of the guards that act at send. A job only counts against others once the broker has it, so a
-- send that fails, or a sender that dies, costs no other job its run.
--
--arg stage     text      `sending`, then `sent` or `failed`. `retrying` is for a long backoff on the broker.
--arg id        text      of the job
--arg rules     list      those guards. After `sending`, they have what that stage returned.
--arg delay     duration
--arg lifetime  duration  until the job is past its max_age, if it has one
--arg worker    text      who calls, which may be a worker that stands in for the sender. Only then it gives:
--arg sent      number    when the message was sent. For a replayed dead letter, that is its first ticket.
--arg replayed  number    when it was replayed, if it was
--arg received  number    the message's number among those that the worker has received
--
-- Returns an Announcement.
local rules = require('guards.rules')

local HOOKS = {sent = 'confirm_send', failed = 'undo_send', retrying = 'extend_for_retry'}

local ctx = require('call.context').open(args)
local guards = rules.decode_all(args.rules)
local send = {
  id = args.id, delay = args.delay, lifetime = args.lifetime or require('call.units').NEVER, worker = args.worker,
  sent = args.sent, replayed = args.replayed, received = args.received,
}

local function call_hook(guard, name)
  local hook = rules.kind_of(guard)[name]
  if hook then return hook(ctx, guard, send) end
end

if HOOKS[args.stage] then
  for _, guard in ipairs(guards) do call_hook(guard, HOOKS[args.stage]) end
  return '{"verdict":"ok"}'
end

for _, guard in ipairs(guards) do
  local refusal = call_hook(guard, 'refusal_of_send')
  if refusal then
    -- A demoted master must refuse the call, and not drop a job on what it last knew.
    ctx:allow_writes_when_full()
    return cjson.encode(refusal)
  end
end
-- cjson would round the times.
local reply = string.format('{"verdict":"ok","now":%d', ctx.now)
for _, guard in ipairs(guards) do reply = reply .. string.format(',"%s":%d', call_hook(guard, 'reserve_send')) end
return reply .. '}'
