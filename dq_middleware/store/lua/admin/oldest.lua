-- Reads the first jobs of what the index lists, for a list that is sorted by place.
--
--arg members  json    of the index
--arg after    text    for one cohort, the job that was read last, or empty
--arg count    number  the most jobs for each cohort
--
-- Returns for each member a list of its jobs, as `PLACE JOB_ID` with no space.
local counts = require('room.counts')

local ctx = require('call.context').open(args)

local function first_jobs(member)
  local _, _, kind, id = counts.decode_index_member(member)
  if kind ~= counts.COHORT then
    local job = id and require('room.jobs').get(ctx, id)
    return {job and string.format('%016d', job.place) .. id or nil}
  end
  local found = require('call.bulk').members_with(ctx, 'queued', id, args.count, args.after ~= '' and id .. args.after)
  for index, each in ipairs(found) do found[index] = each:sub(#id + 1) end
  return found
end

local lists = {}
for index, member in ipairs(args.members) do lists[index] = first_jobs(member) end
return lists
