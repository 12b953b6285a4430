-- A step has raised an error. That is a fault in the scripts and not damaged data, so nothing is set aside. The worker
-- logs it, the subject is put off so that other jobs go on, and the checker then looks at what the step has left.
local damage = require('call.damage')
local entries = require('room.entries')
local fronts = require('room.fronts')
local lines = require('room.lines')
local schedule = require('room.schedule')

local errors = {}

-- The pool's first offer or job leaves it.
local function postpone_front(ctx, pool, ends)
  local cohort, offer = fronts.advance_to_cohort(ctx, pool)
  local job = cohort and fronts.advance_to_job(ctx, cohort)
  if offer then
    entries.withdraw_offer(ctx, lines.open(ctx, offer.id))
    schedule.set(ctx, offer.id, ends)
  elseif job then
    require('room.life').put_back(ctx, job, require('constants.State').SNOOZING, ends)
  end
end

-- `subject` is a pool, or an item of the schedule.
function errors.report_and_postpone(ctx, subject, problem)
  local is_pool, ends = type(subject) == 'table', ctx.now + 5e6
  local cause = type(problem) == 'table' and problem.err or problem
  local text = (is_pool and subject.id or subject) .. ': ' .. tostring(cause)
  ctx.errors = ctx.errors or {}
  table.insert(ctx.errors, (text:gsub('[^ -~]', '?')))
  damage.request_repair(ctx)
  if is_pool then postpone_front(ctx, subject, ends) else schedule.set(ctx, subject, ends) end
end

return errors
