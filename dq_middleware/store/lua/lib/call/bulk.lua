-- Commands on many members at once.
local bulk = {}

-- Lua cannot unpack more than 8,000 values. The number is even, so that pairs stay together.
local ARGUMENTS_PER_COMMAND = 4000

-- Runs a command on a list of arguments, if there are any. Returns the replies of a command that has one for each.
function bulk.call(ctx, command, key, arguments)
  if not arguments[1] then return arguments end
  local replies = ctx:call(command, key, unpack(arguments, 1, math.min(#arguments, ARGUMENTS_PER_COMMAND)))
  for first = ARGUMENTS_PER_COMMAND + 1, #arguments, ARGUMENTS_PER_COMMAND do
    local last = math.min(#arguments, first + ARGUMENTS_PER_COMMAND - 1)
    local reply = ctx:call(command, key, unpack(arguments, first, last))
    for index, each in ipairs(type(reply) == 'table' and reply or {}) do replies[first + index - 1] = each end
  end
  return replies
end

-- Takes scores by member, where false removes it.
function bulk.write_scores(ctx, key, scores, score_format)
  local kept, gone = {}, {}
  for member, score in pairs(scores) do
    if score then
      kept[#kept + 1] = score == 0 and '0' or string.format(score_format or '%d', score)
      kept[#kept + 1] = member
    else
      gone[#gone + 1] = member
    end
  end
  bulk.call(ctx, 'ZADD', key, kept)
  bulk.call(ctx, 'ZREM', key, gone)
end

-- This and the next are for a sorted set that is in the order of its members.
function bulk.members_with(ctx, key, prefix, count, after)
  local from = after and '(' .. after or '[' .. prefix
  return ctx:call('ZRANGEBYLEX', key, from, '(' .. prefix .. '\127', 'LIMIT', '0', string.format('%d', count))
end

function bulk.count_with(ctx, key, prefix)
  return ctx:call('ZLEXCOUNT', key, '[' .. prefix, '(' .. prefix .. '\127')
end

return bulk
