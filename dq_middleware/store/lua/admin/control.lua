-- Sets or lifts one control (controls/lookup.lua), and has workers look again at the jobs that it concerns.
--
--arg field   text
--arg lifts   number    when the control to lift would end
--arg span    duration  how long it lasts, if it has an end
--arg by      text      who sets it
--arg reason  text
--arg max     number    for a limit
--arg actor   text      the name of the actor to pause, which no worker may have had yet
--
-- Returns `absent` if there was none to lift. Else `ENDS NOTICE`: the control's end, and the number of the notice to
-- workers, which is 0 for none.
--writes
local ids = require('call.ids')
local index = require('controls.index')
local lines = require('room.lines')
local stacks = require('controls.stacks')
local units = require('call.units')

local ctx = require('call.context').open(args)
local field = args.field
local kind, subject = field:match('^(%l+):(%S+)')

local function tell_workers()
  if kind == 'tenant' then
    local line = lines.get(ctx, lines.id_of('tenant', subject))
    if line then lines.wake(ctx, line, ctx.now) end
  elseif index.pattern_length(field) then
    -- Any number of lines may match.
    require('waking.sweeps').start(ctx)
  elseif kind ~= 'actor' then
    require('room.operators').wake_lines_on(ctx, subject)
  else
    for _, route in ipairs(ctx:call('HKEYS', 'waiting')) do
      if ids.actor_of(route) == subject then require('room.schedule').notify_workers(ctx, route, ctx.now) end
    end
    return require('controls.notices').give(ctx)
  end
end

local function set_or_lift()
  ctx:allow_writes_when_full()
  local stack, ends = stacks.get(ctx, field), args.lifts or args.span and ctx.now + args.span or units.NEVER
  if not args.lifts then
    local reason = args.reason ~= '' and args.reason or nil
    stacks.push(stack, {['until'] = units.int(ends), by = args.by, max = args.max, reason = reason})
  elseif not stacks.remove(stack, ends) then
    return 'absent'
  end
  local last = stacks.put(ctx, field, stack)
  if args.actor ~= '' then require('logs.names').record(ctx, {{subject, args.actor}}) end
  if kind ~= 'max' then require('controls.hold_ups').record_pause(ctx, field, last, index.pattern_length(field)) end
  index.tidy(ctx)
  local notice = tell_workers() or '0'
  require('room.changes').write(ctx)
  return units.int(ends) .. ' ' .. notice
end

return ctx:earlier_reply() or ctx:write_receipt(set_or_lift())
