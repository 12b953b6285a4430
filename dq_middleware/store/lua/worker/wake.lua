-- Ends a worker's claims on woken jobs, and claims the jobs whose turn it is. waking/turns.lua has more arguments.
--
--arg endings      list  `{id, token, ending, run_time}` for each claim. The ending is an outcome in room/life.lua,
--                       `return` to put the job back in line, or `aside` for a dead letter that the broker refuses.
--arg settlements  list  of what those jobs still have
--arg running      list  `{id, token, holder}` for each job whose lock is to go straight to the next (successors.py)
--arg dead_letter_span  duration  for how long the broker keeps a dead letter, if that is known
--
-- Returns a Woken, and then each claim's message.
local int = require('call.units').int
local turns = require('waking.turns')

local ctx = require('call.context').open(args)
local earlier = ctx:earlier_reply()
if earlier then return turns.with_messages(ctx, earlier) end

local function end_claim(claim, jobs, life)
  local job, damaged = jobs.get(ctx, claim.id)
  if damaged and claim.ending ~= 'return' then return require('checks.salvage').discard_job(ctx, claim.id, damaged) end
  if not job or job.claim ~= claim.token then return end
  job.run_time = claim.run_time > 0 and not ctx.is_clock_set and claim.run_time or nil
  if claim.ending == 'return' then return life.put_back(ctx, job) end
  if claim.ending == 'aside' then
    require('call.damage').set_aside(ctx, 'messages', job.id, jobs.message_of(ctx, job))
  end
  life.finish(ctx, job, claim.ending == 'aside' and 'unreadable' or claim.ending)
end

local function end_claims()
  local jobs, life, ids, are_done = require('room.jobs'), require('room.life'), {}, true
  for index, claim in ipairs(args.endings) do
    ids[index], are_done = claim.id, are_done and claim.ending ~= 'return'
  end
  jobs.prefetch(ctx, ids)
  local function end_all()
    for _, claim in ipairs(args.endings) do end_claim(claim, jobs, life) end
  end
  if are_done and ids[4] then require('room.running_time').charge_in_runs(ctx, end_all) else end_all() end
end

-- Returns when the next claim may lapse.
local function end_lapsed_claims()
  local first = ctx:call('ZRANGE', 'claims', '0', '0', 'WITHSCORES')
  if (tonumber(first[2]) or math.huge) > ctx.now then return tonumber(first[2]) end
  local found = ctx:call('ZRANGEBYSCORE', 'claims', '-inf', int(ctx.now), 'WITHSCORES', 'LIMIT', '0', '16')
  for index = 1, #found, 2 do require('waking.timers').step_claim(ctx, found[index], tonumber(found[index + 1])) end
  return ctx.now
end

-- It is percent-encoded, since damaged names need not be text.
local function take_damage_news()
  ctx:call('DEL', 'set-aside-news')
  return (ctx.damage_news:gsub('[^%w :]', function(byte) return string.format('%%%02X', byte:byte()) end))
end

-- Waking is what frees memory. An idle worker must also notice that its server is no longer the master.
ctx:allow_writes_when_full()
require('guards.silences').write_pulse(ctx, true)
local reply = {now = int(ctx.now), format_record = ctx.format_record}
reply.set_aside = ctx.damage_news and take_damage_news() or nil
turns.begin(ctx)
require('call.records').get_all(ctx, require('room.lines').POOLS)
if args.settlements[1] then
  require('room.changes').settle(ctx, require('guards.grants').guards_of(args.settlements))
end
if args.endings[1] then end_claims() end
for _, running in ipairs(args.running) do require('waking.successors').claim(ctx, running) end
local due_by = end_lapsed_claims()
-- Only in a poll, which is for when the notification is missed.
if not args.endings[1] then reply.notice = ctx:call('GET', 'notice') or '0' end
return turns.wake(ctx, reply, args.endings[1] or args.settlements[1] or reply.set_aside, due_by)
