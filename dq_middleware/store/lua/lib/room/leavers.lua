-- What a ledger does when tenants have left its line.
local bulk = require('call.bulk')
local records = require('call.records')
local tenants = require('room.tenants')
local units = require('call.units')

local leavers = {}

-- A tenant that goes on waiting moves the virtual time with its next start. One that has left must move it too, or a
-- stream of tenants with one job each would all start from the same time, ahead of any tenant's second job. It stops
-- at the next waiting tenant, so that no newcomer is put behind a backlog.
local function advance(ctx, ledger, virtual_time, step)
  local from = string.format('(%.3f', virtual_time)
  local ahead = ctx:call('ZRANGEBYSCORE', ledger.turns_key, from, '+inf', 'WITHSCORES', 'LIMIT', '0', '1')[2]
  local time = math.min(virtual_time + step, tonumber(ahead) or math.huge)
  ctx:call('ZADD', ledger.used_key, string.format('%.3f', time), '')
  return time
end

-- A tenant with no job, that has used no more than the virtual time, would start from there anyway.
-- A random sample is never blocked by tenants that must stay.
local function forget_some(ctx, ledger, virtual_time)
  local sample = ctx:call('ZRANDMEMBER', ledger.used_key, units.int(math.min(64, 4 * ledger.leavers)), 'WITHSCORES')
  local behind, gone = {}, {}
  for index = 1, #sample, 2 do
    if sample[index] ~= '' and tonumber(sample[index + 1]) <= virtual_time then behind[#behind + 1] = sample[index] end
  end
  records.prefetch(ctx, tenants.SCHEMA, behind)
  for _, name in ipairs(behind) do
    local has_jobs = name == require('constants.Key').NO_TENANT or tenants.get(ctx, name).jobs > 0
    if not has_jobs then gone[#gone + 1] = name end
  end
  bulk.call(ctx, 'ZREM', ledger.used_key, gone)
end

-- `served` is what the tenants that no longer wait were charged in this call. The ledger has been written.
function leavers.record(ctx, ledger, virtual_time, served)
  local waiting = ctx:call('ZCARD', ledger.turns_key)
  if waiting > 0 and served > 0 then virtual_time = advance(ctx, ledger, virtual_time, served / waiting) end
  if ledger.leavers and ctx:call('ZCARD', ledger.used_key) > 64 + 2 * waiting then
    -- While nobody waits, the virtual time stands still, and nobody is owed anything.
    forget_some(ctx, ledger, waiting > 0 and virtual_time or math.huge)
  end
  ctx:call('PEXPIRE', ledger.used_key, ctx:ttl(waiting > 0 and 30 * units.DAY or 3600 * units.SECOND))
end

return leavers
