-- Checks a page of one collection against the invariants. checks/pages.lua has the arguments and the reply.
return require('checks.pages').check(args, false)
