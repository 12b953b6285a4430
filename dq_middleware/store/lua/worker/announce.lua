-- The sender's part of the guards that act at send. A job only counts against others once the broker has it, so a
-- send that fails, or a sender that dies, costs no other job its run.
--
--arg worker  text  who calls, which may be a worker that stands in for the sender
--arg sends   list  with these fields each:
--
--   stage     `sending`, then `sent` or `failed`. `retrying` is for a long backoff on the broker.
--   id        of the job
--   rules     those guards. After `sending`, they have what that stage returned.
--   delay
--   lifetime  until the job is past its max_age, if it has one
--
-- Only a worker that stands in for the sender also gives:
--
--   sent      when the message was sent. For a replayed dead letter, that is its first ticket.
--   replayed  when it was replayed, if it was
--   received  the message's number among those that the worker has received
--
-- Returns an Announcement for each, up to the first that is `busy`.
local rules = require('guards.rules')

local HOOKS = {sent = 'confirm_send', failed = 'undo_send', retrying = 'extend_for_retry'}

local ctx = require('call.context').open(args)
local is_in_this_call = {}

local function call_hook(guard, name, send)
  local hook = rules.kind_of(guard)[name]
  if hook then return hook(ctx, guard, send) end
end

local function announce(send, guards)
  for _, guard in ipairs(guards) do
    local refusal = call_hook(guard, 'refusal_of_send', send)
    if refusal then
      -- A demoted master must refuse the call, and not drop a job on what it last knew.
      ctx:allow_writes_when_full()
      -- The sender sends the duplicate only once it has sent the owner.
      if is_in_this_call[refusal.owner] then refusal.verdict = 'duplicate' end
      return cjson.encode(refusal), refusal.verdict == 'busy'
    end
  end
  is_in_this_call[send.id] = true
  -- cjson would round the times.
  local reply = string.format('{"verdict":"ok","now":%d', ctx.now)
  for _, guard in ipairs(guards) do
    reply = reply .. string.format(',"%s":%d', call_hook(guard, 'reserve_send', send))
  end
  return reply .. '}'
end

local replies = {}
for index, send in ipairs(args.sends) do
  local guards, reply, is_busy = rules.decode_all(send.rules), '{"verdict":"ok"}', false
  send.lifetime, send.worker = send.lifetime or require('call.units').NEVER, args.worker
  if HOOKS[send.stage] then
    for _, guard in ipairs(guards) do call_hook(guard, HOOKS[send.stage], send) end
  else
    reply, is_busy = announce(send, guards)
  end
  replies[index] = reply
  if is_busy then break end
end
return '[' .. table.concat(replies, ',') .. ']'
