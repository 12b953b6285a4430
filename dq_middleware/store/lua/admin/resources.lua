-- Returns the resources on a key that can be found without a search: those that the first jobs in its lines
-- need, and those whose names follow from the key.
--
--arg key  text

--include base
--include decisions
--include room

local key, resources = args.key, {}
for _, head in ipairs(heads(key, '')) do
  for _, guard in ipairs((load_job(head.id) or {guards = {}}).guards) do
    if guard.key == key then resources[#resources + 1] = guard.resource end
  end
end
local variants = {'hold'}
for kind, traits in pairs(KINDS) do
  if not traits.has_window then variants[#variants + 1] = kind end
end
for _, variant in ipairs(variants) do
  if call('EXISTS', PREFIX .. variant .. ':' .. key) == 1 then resources[#resources + 1] = variant .. ':' .. key end
end
return resources
