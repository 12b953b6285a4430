-- The sender's part of Deduplicate and Debounce. A job only counts against others once the broker has it,
-- so a send that fails, or a sender that dies, costs no other job its run.
--
--arg stage     text      `sending`, then `sent` or `failed`. `retrying` keeps the key of a job through its backoff.
--arg id        text      of the job
--arg rules     text      those guards, as JSON. At `sending`, a deduplicate guard has the copy number to use if the
--                        job has its key already, and a `max` of 1 if it has had one before. At the later stages,
--                        guards have what `sending` returned.
--arg delay     duration
--arg lifetime  duration  until the job is past its max_age, if it has one
--arg worker    text      the caller, which may be a worker that stands in for the sender. Only then it gives:
--arg sent      number    when the message was sent. For a replayed dead letter, that is its first ticket.
--arg replayed  number    when it was replayed, if it was
--arg received  number    the message's number among those that the worker has received
--
-- Returns an Announcement.

--include base
--include guards
--kinds at_send

local SENDING_SPAN = 5 * SECOND
local stage, id, delay, lifetime = args.stage, args.id, args.delay, args.lifetime or NEVER
local by_kind = {}
for _, guard in ipairs(read_guards(args.rules, 1)) do by_kind[guard.kind] = guard end
local unique, debounced = by_kind[Kind.DEDUPLICATE], by_kind[Kind.DEBOUNCE]

-- Returns the copy's number, or else nothing and the reply.
local function reserve_key()
  local owner, owner_stage, ends = pending_owner(unique)
  if owner and owner ~= id then
    -- A demoted master must refuse the call, and not drop a job on what it last knew.
    allow_writes_when_full()
    return nil, {verdict = owner_stage == 'sent' and 'duplicate' or 'busy', owner = owner}
  end
  if not owner then
    own_key(unique, id, now + SENDING_SPAN, 'sending')
    call('DEL', copies_key(unique))
  end
  if unique.cost == 0 or (owner_stage ~= 'sent' and unique.max == 0) then return 0 end
  if owner_stage == 'sent' and not last_copy_ends(unique) then record_copy(unique, id, 0, ends) end
  record_copy(unique, id, unique.cost, now + SENDING_SPAN, owner_stage or 'sending')
  return unique.cost
end

local function confirm_key()
  local owner, owner_stage = key_owner(unique)
  -- A job that will be too old to run stands for no other.
  local ends = lifetime > delay and min(unique.max, now + lifetime) or now
  if owner ~= id then return end
  if unique.cost == 0 then
    if owner_stage == 'sending' then own_key(unique, id, ends, 'sent') end
  elseif (tonumber(call('ZSCORE', copies_key(unique), int(unique.cost))) or NEVER) < NEVER then
    record_copy(unique, id, unique.cost, ends)
  end
end

local function next_ticket()
  if delay > 0 then return max(now + delay, (tickets_until(debounced, now + delay + INSTANT, '1')[1] or 0) + 1) end
  local ticket = max(now, burst_field(debounced, 'issued') + 1)
  set_burst_field(debounced, 'issued', ticket)
  return ticket
end

-- Messages reach workers out of order, so one that was sent before the newest pending job must not replace it.
-- If the order of two cannot be known, they share a ticket and both run.
local function ticket_on_arrival()
  local sent, worker, received = int(args.sent), args.worker, args.received
  local newest, newest_sent, newest_worker, newest_received =
    match(call('HGET', burst_key(debounced), 'newest') or '', '^(%d+) (%d+) (%S+) (%d+)$')
  -- A delayed job's ticket is issued ahead of time.
  local ran = burst_field(debounced, 'ran')
  local issued = max(burst_field(debounced, 'issued'), tickets_until(debounced, now, '1')[1] or 0, ran)
  -- A sender has had the newest ticket, and its job was sent just before that time.
  if tonumber(newest) ~= issued then newest_sent, newest_worker = issued - INSTANT, '-' end
  -- A replayed job may come to this only after the job that was pending at its replay has started.
  if issued > ran or burst_field(debounced, 'ran_at') > (args.replayed or NEVER) then
    local lead = sent == newest_sent and worker == newest_worker and received - newest_received or sent - newest_sent
    if lead < 0 then return issued - 1 end
    if lead == 0 then
      set_burst_field(debounced, 'newest', int(issued) .. ' ' .. sent .. ' - 0')
      return issued
    end
  end
  local ticket = next_ticket()
  set_burst_field(debounced, 'newest', format('%d %s %s %d', ticket, sent, worker, received))
  return ticket
end

if stage == 'sent' then
  if unique then confirm_key() end
  if debounced and lifetime > delay + debounced.span then record_ticket(debounced, id) end
elseif stage == 'retrying' then
  keep_key(unique, id, now + min(lifetime, delay + Pending.LOST_AFTER))
elseif stage == 'failed' then
  if unique and (unique.cost > 0 or select(2, key_owner(unique)) == 'sending') then free_key(unique, id) end
else
  local copy, reply = 0, nil
  if unique then copy, reply = reserve_key() end
  if reply then return cjson.encode(reply) end
  local ticket = debounced and (args.sent and ticket_on_arrival() or next_ticket()) or 0
  return format('{"verdict":"ok","ticket":%d,"copy":%d,"now":%d}', ticket, copy, now)
end
return '{"verdict":"ok"}'
