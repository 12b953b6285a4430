-- Reads a page of a hash or a sorted set, or of the names of format 1's keys.
--
--arg name    text  with its format's prefix, or empty for the keys
--arg cursor  text  `0` at first
--
-- Returns the next cursor (`0` at the end), and then each key's name, or each member and its value.
local old = require('migration.old')

local ctx = require('migration.formats').open_for_step(args)
if args.name ~= '' then
  local key = args.root .. args.name
  local scan = ({hash = 'HSCAN', zset = 'ZSCAN'})[old.type_of(key)]
  local page = scan and redis.call(scan, key, args.cursor, 'COUNT', '100') or {'0', {}}
  table.insert(page[2], 1, tostring(page[1]))
  return page[2]
end

local prefix = old.key(ctx, '')
local found = redis.call('SCAN', args.cursor, 'MATCH', prefix .. '*', 'COUNT', '200')
local page = {tostring(found[1])}
for index, key in ipairs(found[2]) do page[index + 1] = key:sub(#prefix + 1) end
return page
