-- Returns the resources on a key that can be found without a search: those that the first jobs in its lines
-- need, and those whose names follow from the key.
--
-- ARGV[4]  the key

--include base
--include guards
--include room

local key, resources = ARGV[4], {}
for _, head in ipairs(heads(key, '')) do
  for _, guard in ipairs((load_job(head.id) or {guards = {}}).guards) do
    if guard.key == key then resources[#resources + 1] = guard.resource end
  end
end
for _, variant in ipairs({'l', 'c', 't', 'd', 'u', 'hold'}) do
  if call('EXISTS', V .. variant .. ':' .. key) == 1 then resources[#resources + 1] = variant .. ':' .. key end
end
return resources
