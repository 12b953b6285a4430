-- Two queues can have one id. Each then gets an alias, which starts with a dot as no id does.
--
-- names          hash of `ID -> NAME`, for queues, their aliases and actors
-- queue-aliases  hash of `NAME -> ALIAS`

local NAMES, ALIASES = PREFIX .. 'names', PREFIX .. 'queue-aliases'

-- It follows from the name, so that a queue gets the same one after Redis has lost its data.
local function give_alias(queue)
  local digits, number = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_', 0
  for index = 1, #queue do number = (number * 131 + string.byte(queue, index)) % 262139 end
  local alias = call('HGET', ALIASES, queue)
  while not alias or (call('HGET', NAMES, alias) or queue) ~= queue do
    alias, number = '.', number + 1
    for _, weight in ipairs({4096, 64, 1}) do
      local position = floor(number / weight) % 64 + 1
      alias = alias .. string.sub(digits, position, position)
    end
  end
  call('HSET', NAMES, alias, queue)
  call('HSET', ALIASES, queue, alias)
  call('PEXPIRE', ALIASES, ttl(3650 * DAY))
end

local function record_name(id, name)
  local known = #id == 4 and call('HGET', NAMES, id)
  if known and known ~= name then
    give_alias(known)
    give_alias(name)
  end
  call('HSET', NAMES, id, name)
end
