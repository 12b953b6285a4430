-- Records that an outage has lasted until now, so that the jobs that it piled up take turns (marks.lua).

--include base
--include controls
--include marks

allow_writes_when_full()
record_hold_up('outage', now)
return 'OK'
