-- The names of queues and actors by their ids, for operators.
local names = {KEPT_FOR = 90 * require('call.units').DAY}

-- Takes `{id, name}` pairs.
function names.record(ctx, pairs)
  for _, pair in ipairs(pairs) do ctx:call('HSET', 'names', pair[1], pair[2]) end
  ctx:call('PEXPIRE', 'names', ctx:ttl(names.KEPT_FOR))
end

return names
