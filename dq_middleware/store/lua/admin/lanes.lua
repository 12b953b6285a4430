-- Returns the id, and then `ROUTE TENANT JOBS`, of each of these lanes that needs a guard on the key.
--
--arg ids  json
--arg key  text

--include base
--include room

local found = {}
for _, id in ipairs(args.ids) do
  local lane = get_lane(id)
  for need in string.gmatch(lane and lane.needs or '', '%S+') do
    if match(need, ':(.*)$') == args.key and found[#found - 1] ~= id then
      found[#found + 1] = id
      found[#found + 1] = lane.route .. ' ' .. lane.tenant .. ' ' .. lane_size(lane)
    end
  end
end
return found
