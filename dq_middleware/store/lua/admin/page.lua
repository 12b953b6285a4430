-- Reads one page of a collection that may be huge.
--
--arg name       text  its key, or empty for the namespace's keys themselves
--arg cursor     text  `0` at first
--arg pattern    text  a glob pattern for members
--arg count      text  how many members to look at
--arg is_sorted  flag  whether the members are to come in their order. `pattern` is then their plain beginning.
--
-- Returns the next cursor (`0` at the end), and then the members that match.
local ctx = require('call.context').open(args)
local name, cursor, pattern, count, page = args.name, args.cursor, args.pattern, args.count, {}

if name == '' then
  local found = redis.call('SCAN', cursor, 'MATCH', ctx.prefix .. pattern, 'COUNT', count)
  page[1] = found[1]
  for index, item in ipairs(found[2]) do page[index + 1] = item:sub(#ctx.prefix + 1) end
elseif args.is_sorted then
  page = require('call.bulk').members_with(ctx, name, pattern, count, cursor ~= '0' and cursor or nil)
  table.insert(page, 1, page[tonumber(count)] or '0')
else
  local scan = ctx:call('TYPE', name).ok == 'hash' and 'HSCAN' or 'ZSCAN'
  local found = ctx:call(scan, name, cursor, 'MATCH', pattern, 'COUNT', count)
  page[1] = found[1]
  -- Each member has its score or its value after a tab. Only scripts read the record of a job or a tenant.
  for index = 1, #found[2], 2 do
    page[#page + 1] = found[2][index] .. '\t' .. ((name == 'jobs' or name == 'tenants') and '' or found[2][index + 1])
  end
end
return page
