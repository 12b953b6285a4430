-- Takes new jobs straight into the waiting room, in order, up to one that is refused.
-- Of the arguments in room/entrance.lua, only `delay` and `max_waiting` count. The others come with each job.
--
--arg kinds     list    the arguments that jobs have in common, for each group of jobs that are alike
--arg jobs      list    `[number of its kind, id, sent, length of its message, lifetime]` for each
--arg messages  text    one after the other
--arg names     list    as in enter.lua
--arg until_at  number  as in enter.lua
--
-- Returns the last verdict and how many jobs the room now has of these, or the time if that is too late.
local backlog = require('room.backlog')
local context = require('call.context')

local ctx = context.open(args)
local earlier = ctx:earlier_reply() or ctx.now > (args.until_at or math.huge) and string.format('%d', ctx.now)
if earlier then return earlier end

local ids = {}
for index, row in ipairs(args.jobs) do ids[index] = row[2] end
local is_known = require('call.bulk').call(ctx, 'HMGET', 'jobs', ids)
local args_by_kind = {}
for index, kind in ipairs(args.kinds) do args_by_kind[index] = setmetatable(kind, {__index = args}) end

-- The short way and the long way must not share what they have read, so each gets a new context after the other.
local function enter_the_long_way(own_args)
  backlog.write(ctx)
  local own_ctx = context.open(own_args, own_args.order_key ~= '' and own_args.order_key)
  local verdict = require('room.entrance').enter(own_ctx)
  ctx = context.open(args)
  return verdict
end

local count, start, verdict = 0, 1, 'entered'
for index, row in ipairs(args.jobs) do
  local own_args = args_by_kind[row[1]]
  own_args.id, own_args.sent, own_args.lifetime = row[2], row[3], row[5]
  own_args.message, start = args.messages:sub(start, start + row[4] - 1), start + row[4]
  local is_appended = not is_known[index] and backlog.append(ctx, own_args, false, true)
  verdict = is_appended and 'entered' or enter_the_long_way(own_args)
  if verdict == 'crowded' or verdict == 'finished' then break end
  count = index
end
backlog.write(ctx)
if args.names[1] then require('logs.names').record(ctx, args.names) end
return ctx:write_receipt(string.format('%s %d', verdict, count))
