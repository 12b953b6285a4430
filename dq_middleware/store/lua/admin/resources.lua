-- Returns the resources on a key that can be found without a search: those that the first jobs in its lines
-- need, and those whose names follow from the key.
--
--arg key       text
--arg variants  json  of the rate limits that workers have
local lines = require('room.lines')
local orders = require('room.orders')
local samples = require('reading.samples')

local ctx = require('call.context').open(args)
local key, resources = args.key, {}

local function add_resources(job)
  for _, guard in ipairs(job and job.guards or {}) do
    if guard.key == key then resources[#resources + 1] = guard.resource end
  end
end

for _, line in ipairs(require('room.operators').lines_on(ctx, key)) do
  add_resources(samples.any_job_for(ctx, lines.resource_of(line.id)))
end
for _, sample in ipairs(samples.outside_lines(ctx)) do
  for _, cohort in ipairs(sample) do add_resources(require('room.fronts').peek_job(ctx, cohort)) end
end
if orders.first_ids(ctx, key, 1)[1] or orders.block_of(ctx, key) then resources[#resources + 1] = 'order:' .. key end

local variants = {'hold', unpack(args.variants)}
for letter in require('constants.Kind').ALL:gmatch('.') do
  if not require('traits.' .. letter).is_named_by_window then variants[#variants + 1] = letter end
end
for _, variant in ipairs(variants) do
  if ctx:call('EXISTS', variant .. ':' .. key) == 1 then resources[#resources + 1] = variant .. ':' .. key end
end
return resources
