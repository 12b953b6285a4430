-- Reads one page of a collection that may be huge.
--
-- ARGV[4]  its key without the prefix, or empty for the namespace's keys themselves
-- ARGV[5]  the cursor, `0` at first          ARGV[6]  a glob pattern for members, or empty
-- ARGV[7]  how many members to look at
--
-- Returns the next cursor (`0` at the end), and then the members that match. A line's come in order.

--include base

local name, cursor, pattern, count = ARGV[4], ARGV[5], ARGV[6] ~= '' and ARGV[6] or '*', ARGV[7]
local key, page = V .. name, {}

if name == '' then
  local found = call('SCAN', cursor, 'MATCH', V .. pattern, 'COUNT', count)
  page[1] = found[1]
  for index, item in ipairs(found[2]) do page[index + 1] = string.sub(item, #V + 1) end
elseif match(name, '^line:') then
  page = call('ZRANGEBYLEX', key, '(' .. cursor, '+', 'LIMIT', '0', count)
  table.insert(page, 1, page[tonumber(count)] or '0')
else
  local is_hash = call('TYPE', key).ok == 'hash'
  local found = call(is_hash and 'HSCAN' or 'ZSCAN', key, cursor, 'MATCH', pattern, 'COUNT', count)
  page[1] = found[1]
  -- Each member has its score, or the start of its value, after a tab.
  for index = 1, #found[2], 2 do page[#page + 1] = found[2][index] .. '\t' .. string.sub(found[2][index + 1], 1, 999) end
end
return page
