-- The sender's part of Deduplicate and Debounce. A job only counts against others once the broker has it,
-- so a send that fails, or a sender that dies, costs no other job its run.
--
-- ARGV[4]  the stage: `sending`, then `sent` or `failed`
-- ARGV[5]  the job's id        ARGV[6]  those guards, as JSON; at `sent` a debounce guard has its ticket
--
-- At `sending`, returns `ok TICKET`, `duplicate JOB_ID`, or `busy` while another sender is between stages.

--include base
--include kinds
--include debounce
--include deduplicate

local SENDING_SPAN = 5 * SECOND
local stage, id = ARGV[4], ARGV[5]
local by_kind = {}
for _, guard in ipairs(read_guards(ARGV[6], 1)) do by_kind[guard.kind] = guard end
local unique, debounced = by_kind.u, by_kind.d

local function own_key(span)
  call('SET', unique.state, id .. ' ' .. int(now + span) .. ' ' .. stage, 'PX', ttl(span))
end

if unique then
  local owner, owner_stage = key_owner(unique)
  if stage == 'sending' and not owner then
    own_key(SENDING_SPAN)
  elseif stage == 'sending' and owner ~= id then
    return owner_stage == 'sent' and 'duplicate ' .. owner or 'busy'
  elseif stage == 'sent' and owner == id then
    own_key(unique.span)
  elseif stage == 'failed' and owner_stage == 'sending' then
    free_key(unique, id)
  end
end

local ticket = 0
if debounced and stage == 'sending' then
  ticket = max(now, burst_field(debounced, 'issued') + 1)
  set_burst_field(debounced, 'issued', ticket)
elseif debounced and stage == 'sent' then
  record_ticket(debounced, debounced.extra)
end
return 'ok ' .. int(ticket)
