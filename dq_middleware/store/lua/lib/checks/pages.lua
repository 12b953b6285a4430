-- Runs the checker over a page of one collection. Each check looks at one member within this call, so it is right
-- although workers go on. It returns nothing, or else what is wrong and the function that repairs it.
--
--arg collection  text
--arg cursor      text  `0` at first
--
-- The reply is a CheckedPage.
local context = require('call.context')
local of_counts = require('checks.of_counts')
local of_jobs = require('checks.of_jobs')
local of_lines = require('checks.of_lines')
local of_lists = require('checks.of_lists')

local pages = {}

-- For each collection, the command that goes through it and the check of a member. verifying.py has their order.
local COLLECTIONS = {
  queued = {'ZSCAN', of_lists.queued}, entries = {'ZSCAN', of_lists.entry}, index = {'ZSCAN', of_lists.indexed},
  orders = {'ZSCAN', of_lists.ordered}, claims = {'ZSCAN', of_lists.claim}, resent = {'ZSCAN', of_lists.resent},
  schedule = {'ZSCAN', of_lists.scheduled}, messages = {'HSCAN', of_lists.message},
  ['long-lines'] = {'HSCAN', of_lists.long_line}, leases = {'ZSCAN', of_lists.lease},
  cohorts = {'HSCAN', of_lines.cohort}, lines = {'HSCAN', of_lines.line}, pools = {'HSCAN', of_lines.line},
  jobs = {'HSCAN', of_jobs.job}, waiting = {'HSCAN', of_counts.route}, delayed = {'HSCAN', of_counts.route},
  ['age-counts'] = {'HSCAN', of_counts.age}, ages = {'ZSCAN', of_counts.age}, tenants = {'HSCAN', of_counts.tenant},
  windows = {'HSCAN', of_counts.window}, controls = {'HSCAN', of_lists.control},
  ['active-sets'] = {'ZSCAN', require('checks.of_sets').active},
}

-- Messages may be large, and a count's check reads much.
local SMALL_PAGES = {messages = '5', waiting = '1', delayed = '1', tenants = '10', lines = '20', ['active-sets'] = '2'}

function pages.check(args, repairs)
  local ctx = context.open(args)
  if repairs then ctx:allow_writes_when_full() end
  local scan, check = unpack(COLLECTIONS[args.collection])
  local page = ctx:call(scan, args.collection, args.cursor, 'COUNT', SMALL_PAGES[args.collection] or '100')
  local reply = {cursor = tostring(page[1]), checked = #page[2] / 2, problems = {}}
  for index = 1, #page[2], 2 do
    local member = page[2][index]
    local problem, repair = check(ctx, member)
    if problem then table.insert(reply.problems, {(member:gsub('[^ -~]', '?')), problem}) end
    if repairs then
      if repair then repair() end
      require('room.changes').write(ctx)
      -- The next check must see what is stored.
      ctx = context.open(args)
    end
  end
  return cjson.encode(reply)
end

return pages
