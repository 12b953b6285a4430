-- Returns what the live workers serve (notices.lua). Workers that are alike count once.

--include base
--include records
--include schedule
--include notices

return call('ZRANGEBYSCORE', SERVED, '(' .. int(now), '+inf')
