-- The controls of one field. A new control replaces those that would end before it, and the others apply again when
-- it has ended. So in a stack, each control ends before the one under it.
local index = require('controls.index')

local stacks = {}

-- The controls that have not ended, from the bottom up.
function stacks.get(ctx, field)
  if not require('controls.lookup').control(ctx, field) then return {} end
  local bottom = cjson.decode(ctx:call('HGET', 'controls', field))
  local stack = {bottom}
  for _, control in ipairs(bottom.above or {}) do
    if tonumber(control['until']) > ctx.now then stack[#stack + 1] = control end
  end
  bottom.above = nil
  return stack
end

-- Returns when the last control ends, which is now for an empty stack.
function stacks.put(ctx, field, stack)
  local bottom = stack[1]
  if not bottom then
    index.remove(ctx, field)
    return ctx.now
  end
  bottom.above = stack[2] and {unpack(stack, 2)}
  index.put(ctx, field, tonumber(bottom['until']), cjson.encode(bottom))
  return tonumber(bottom['until'])
end

function stacks.push(stack, control)
  while stack[1] and tonumber(stack[#stack]['until']) <= tonumber(control['until']) do table.remove(stack) end
  table.insert(stack, control)
end

-- Returns whether the stack had a control with that end.
function stacks.remove(stack, ends)
  for place, control in ipairs(stack) do
    if tonumber(control['until']) == ends then return table.remove(stack, place) ~= nil end
  end
  return false
end

return stacks
