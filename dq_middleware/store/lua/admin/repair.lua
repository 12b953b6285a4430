-- Like verify.lua, but it also repairs what it finds.
--writes
return require('checks.pages').check(args, true)
