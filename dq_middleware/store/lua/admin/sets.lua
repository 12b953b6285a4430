-- Lists job sets: the active ones, the latest first, and then those at rest, the last to finish first.
--
--arg offset  number
--arg count   number
--
-- Returns how many are `active` and `resting`, and a page of `sets`, each a JobSetProgress.
local int = require('call.units').int
local sets = require('room.sets')

local ctx = require('call.context').open(args)
local kept_from = '(' .. int(ctx.now)
local reply = {
  active = ctx:call('ZCARD', 'active-sets'), resting = ctx:call('ZCOUNT', 'resting-sets', kept_from, '+inf'), sets = {},
}

local function add_page(key, first, last)
  for _, id in ipairs(first <= last and ctx:call('ZREVRANGE', key, int(first), int(last)) or {}) do
    local set = sets.get(ctx, id)
    if set then table.insert(reply.sets, sets.progress(ctx, set)) end
  end
end

local first, last = args.offset, args.offset + args.count - 1
add_page('active-sets', first, last)
add_page('resting-sets', math.max(0, first - reply.active), last - reply.active)
return cjson.encode(reply)
