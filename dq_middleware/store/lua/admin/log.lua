-- Reads records from a log: those with these ids, or else a page, from the latest back.
--
--arg name    text
--arg ids     json
--arg before  text    the page has only earlier records than this time, which may be `+inf`
--arg count   number
--
-- Returns how many the log has, and then the id, the time and the text of each.
local bulk = require('call.bulk')
local int = require('call.units').int

local ctx = require('call.context').open(args)
local records, order = require('logs.history').keys_of(args.name)
local ids = args.ids[1] and args.ids
  or ctx:call('ZREVRANGEBYSCORE', order, '(' .. args.before, '-inf', 'LIMIT', '0', int(args.count))
local reply, times = {int(ctx:call('ZCARD', order))}, bulk.call(ctx, 'ZMSCORE', order, ids)
for index, text in ipairs(bulk.call(ctx, 'HMGET', records, ids)) do
  if times[index] then
    reply[#reply + 1], reply[#reply + 2], reply[#reply + 3] = ids[index], int(tonumber(times[index])), text or ''
  end
end
return reply
