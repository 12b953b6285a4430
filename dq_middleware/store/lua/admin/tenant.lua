-- Returns how many of a tenant's jobs are in the waiting room and have not started.
--
--arg name  text
local tenant = require('room.tenants').get(require('call.context').open(args), args.name)
return tenant.jobs - tenant.running
