-- The context of one call: its arguments, its time, its way to Redis, and what its modules have read or changed.
-- Modules keep nothing themselves. Keys are named without the namespace's prefix.
--
--arg link         text    the name of the connection that makes the call
--arg call_number  text    rises with each call on that connection
--arg clock        number  the time, if a test has set the clock
--arg overfills    flag    whether the call may write although Redis is full (overfill.py)
local Format = require('constants.Format')
local units = require('call.units')

local context = {}

-- Like redis.call, but a key of the wrong type is set aside and then counts as absent.
local function call(ctx, command, key, ...)
  local reply = redis.pcall(command, ctx.prefix .. key, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  return require('call.damage').call_again(ctx, tostring(reply.err), command, key, ...)
end

-- Expiry only tidies up: what has lapsed is decided by times kept in the values.
local function ttl(ctx, span)
  return units.int((ctx.is_clock_set and span + units.DAY or span) / 1000 + 1000)
end

local function seconds_until(ctx, time)
  return math.max(0, time - ctx.now) / units.SECOND
end

-- A call whose reply was lost is sent again. It gets the first reply and changes nothing.
local function earlier_reply(ctx)
  local number, start = string.match(ctx.receipt or '', '^(%d+) ()')
  return number and tonumber(number) >= tonumber(ctx.args.call_number) and ctx.receipt:sub(start)
end

local function write_receipt(ctx, reply)
  redis.call('SET', ctx.receipt_key, ctx.args.call_number .. ' ' .. reply, 'PX', '30000')
  return reply
end

-- A script that begins by deleting may go on writing when Redis is full. A demoted master refuses it at once.
local function allow_writes_when_full(ctx)
  redis.call('DEL', ctx.receipt_key)
end

-- Takes `count` fences, and returns the last. They follow the clock, so they also rise after Redis has lost its data.
local function take_fence(ctx, count)
  ctx.fence = units.int(math.max(ctx.now, (tonumber(ctx.fence) or 0) + 1) + (count or 1) - 1)
  redis.call('SET', ctx.prefix .. 'fence', ctx.fence, 'PX', '86400000')
  return ctx.fence
end

-- For a script that also works on a namespace in another format.
function context.open_in_any_format(args)
  local prefix, now = args.root .. Format.PREFIX, args.clock
  if not now then
    local time = redis.call('TIME')
    now = time[1] * units.SECOND + time[2]
  end
  local receipt_key = prefix .. 'receipt:' .. args.link
  local stored = redis.call('MGET', args.root .. 'format', receipt_key, prefix .. 'fence', prefix .. 'set-aside-news',
    prefix .. 'has-callers', prefix .. 'pattern-lengths', prefix .. 'pulse')
  local ctx = {
    args = args, prefix = prefix, now = now, is_clock_set = args.clock ~= nil, receipt_key = receipt_key,
    format_record = stored[1], receipt = stored[2], fence = stored[3], damage_news = stored[4],
    has_callers = stored[5], pattern_lengths = stored[6], stored_pulse = stored[7],
    -- The resources that have more capacity than before. room/changes.lua tells those who wait for them.
    freed = {},
    call = call, ttl = ttl, seconds_until = seconds_until, earlier_reply = earlier_reply,
    write_receipt = write_receipt, allow_writes_when_full = allow_writes_when_full, take_fence = take_fence,
  }
  if args.overfills then allow_writes_when_full(ctx) end
  return ctx
end

function context.open(args, order_key)
  local ctx = context.open_in_any_format(args)
  if string.match(ctx.format_record or '', '^(%d+) %d+$') ~= Format.VERSION then
    require('migration.formats').start_or_refuse(ctx, order_key)
  end
  return ctx
end

return context
