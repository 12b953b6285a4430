-- For a worker's call that meets damaged data at the front of a line. It takes that data out of the way, and leaves
-- all else to the repair that it asks for.
local cohorts = require('room.cohorts')
local damage = require('call.damage')
local entries = require('room.entries')
local ids = require('call.ids')
local job_record = require('room.job_record')
local jobs = require('room.jobs')
local life = require('room.life')
local lines = require('room.lines')
local lineup = require('room.lineup')

local salvage = {}

-- The line's first member is no sound entry, or there is none. Returns whether there may be another.
function salvage.drop_front(ctx, line, member)
  local turn_without_entry = not member and line.contested_at and line.entries > 1 and line.next_tenant
  damage.request_repair(ctx)
  if member then
    damage.set_aside(ctx, 'entries', member, '')
    entries.flush(ctx)
    ctx:call('ZREM', 'entries', member)
  elseif turn_without_entry then
    local ledgers = require('room.ledgers')
    ledgers.remove_turn(ledgers.get(ctx, line, line.first_level), turn_without_entry)
  end
  line.entries = require('call.bulk').count_with(ctx, 'entries', line.id .. ' ')
  line.first_level, line.firsts = nil, nil
  lines.put(ctx, line)
  return line.entries > 0
end

-- Its job set is to hear of its end, if the record still names that.
local function restore_membership(job, header)
  job.set = header:match('"set":"([%w_-]+)"')
  job.marks = job.set and require('constants.Mark').MEMBER or ''
  local is_json, progress = pcall(cjson.decode, header:match('"final_progress":("{.-}")') or '')
  job.final_progress = is_json and progress or nil
end

function salvage.discard_job(ctx, id, text)
  damage.set_aside(ctx, 'jobs', id, text)
  local job = jobs.new(ctx, id, '', ctx.now)
  job.is_claimed = true
  restore_membership(job, (job_record.split(text)))
  life.finish(ctx, job, 'damaged')
end

-- Sets the record aside. If the job's message is still there, the job is due with no guards, and a worker works them
-- out again.
function salvage.rebuild_job(ctx, id, text, route)
  local header, _, small_message = job_record.split(text)
  local job = jobs.new(ctx, id, route or header:match('^%["([^"]*)"') or '', ctx.now)
  job.small_message = small_message
  if not ids.is_route(job.route) or (small_message == '' and ctx:call('HEXISTS', 'messages', id) == 0) then
    return salvage.discard_job(ctx, id, text)
  end
  damage.set_aside(ctx, 'jobs', id, text)
  restore_membership(job, header)
  local order_key, number = header:match('"order_key":"([^"]+)"'), header:match('"order_number":"(%d+)"')
  life.enter(ctx, job, {order = order_key and {key = order_key:gsub('\\/', '/'), number = number}})
end

-- The cohort's first member stands for no job of the cohort.
function salvage.drop_member(ctx, cohort, member)
  local id = cohorts.decode_member(member)
  local job, text = jobs.get(ctx, id)
  lineup.remove_member(ctx, cohort, member)
  if job and job.cohort == cohort.id and job.route ~= cohort.route then text = job_record.encode(job) end
  if text then return salvage.rebuild_job(ctx, id, text, cohort.route) end
  damage.set_aside(ctx, 'queued', member, '')
end

return salvage
