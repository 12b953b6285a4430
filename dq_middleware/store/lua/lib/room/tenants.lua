-- The tenants that have jobs in the waiting room. `pending` is the running time that their `running` jobs are expected
-- to take, and `estimate` is what their jobs have taken lately. `last_actors` has, by line, the actor that went last.
-- The jobs without FairShare have NO_TENANT, which is never stored.
local records = require('call.records')
local NO_TENANT = require('constants.Key').NO_TENANT

local tenants = {
  SCHEMA = {name = 'tenants', fields = {'jobs', 'weight', 'running', 'pending', 'estimate', 'last_actors'}},
}

local SCHEMA = tenants.SCHEMA

function tenants.get(ctx, name)
  return name ~= NO_TENANT and records.get(ctx, SCHEMA, name)
    or {id = name, jobs = 0, weight = 1, running = 0, pending = 0}
end

function tenants.put(ctx, tenant)
  if tenant.id == NO_TENANT then return end
  records.put(ctx, SCHEMA, tenant)
  ctx.has_tenant_changes = true
end

function tenants.count(ctx, name, change)
  local tenant = tenants.get(ctx, name)
  tenant.jobs = tenant.jobs + change
  tenants.put(ctx, tenant)
end

function tenants.set_weight(ctx, name, weight)
  local tenant = tenants.get(ctx, name)
  tenant.weight = weight
  tenants.put(ctx, tenant)
end

function tenants.write(ctx)
  local cache = ctx[SCHEMA]
  for name in pairs(cache.changed) do
    if cache.loaded[name] and cache.loaded[name].jobs <= 0 then cache.loaded[name] = false end
  end
  records.write(ctx, SCHEMA)
end

return tenants
