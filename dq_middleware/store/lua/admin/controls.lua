-- Reads a page of the controls that are in force.
--
--arg prefix  text    how their fields begin
--arg after   text    the cursor of the page before, or empty
--arg count   number
--
-- Returns the next cursor (empty at the end), and then each field and its record.
local bulk = require('call.bulk')

local ctx = require('call.context').open(args)
local fields = bulk.members_with(ctx, 'control-fields', args.prefix, args.count, args.after ~= '' and args.after or nil)
local page = {fields[args.count] or ''}
for index, text in ipairs(bulk.call(ctx, 'HMGET', 'controls', fields)) do
  local control = text and require('controls.lookup').decode(fields[index], text)
  if control and control.ends > ctx.now then page[#page + 1], page[#page + 2] = fields[index], text end
end
return page
