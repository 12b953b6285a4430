-- Moves jobs out of one of format 1's waiting rooms, each through the one way in.
--
--arg room  text
--arg jobs  json  a MovedJob for each (jobs.py)
local jobs = require('room.jobs')
local old = require('migration.old')

local ctx = require('migration.formats').open_for_step(args)

local function weight_of(tenant)
  local is_json, fields = pcall(cjson.decode, old.call(ctx, 'HGET', 'room:tenants', tenant) or '')
  return is_json and type(fields) == 'table' and tonumber(fields[2]) or nil
end

local function enter(moved, message)
  local id, sent, same = moved.id, tonumber(moved.sent), jobs.get(ctx, moved.id)
  if same and same.sent ~= sent then id = require('call.ids').message_of(id) .. '+' .. moved.sent end
  if jobs.get(ctx, id) then return end
  local job = jobs.new(ctx, id, moved.route, sent)
  job.place, job.since, job.blocked_at = tonumber(moved.place), tonumber(moved.since), tonumber(moved.blocked_at)
  job.marks, job.code, job.deaths, job.crashes = moved.marks, moved.code, moved.deaths, moved.crashes
  jobs.set_rules(ctx, job, moved.rules)
  require('room.life').enter(ctx, job, {
    message = message, expires_at = tonumber(moved.expires_at), rank = moved.rank,
    weight = moved.old_tenant ~= '' and weight_of(moved.old_tenant) or nil,
    order = moved.order_key ~= '' and {key = moved.order_key, number = moved.order_number, blocks = moved.blocks_order},
    away = moved.away_state ~= '' and {state = moved.away_state, ends = tonumber(moved.away_until)},
  })
end

local function move(moved, record)
  local _, message = old.split_job(ctx, args.room, moved.id, record)
  for _, key_move in ipairs(moved.key_moves) do require('migration.states').move(ctx, key_move[1], {key_move[2]}) end
  if moved.is_damaged or message == '' then
    require('call.damage').set_aside(ctx, 'jobs', moved.id, record:match('^[^\n]*') .. '\n' .. message)
  end
  if moved.route ~= '' and message ~= '' then enter(moved, message) end
  old.call(ctx, 'HDEL', args.room .. 'jobs', moved.id)
  if not record:find('\n', 1, true) then old.call(ctx, 'HDEL', args.room .. 'messages', moved.id) end
end

for _, moved in ipairs(args.jobs) do
  local record = old.call(ctx, 'HGET', args.room .. 'jobs', moved.id)
  if record then move(moved, record) end
end
require('room.changes').write(ctx)
return 'OK'
