-- Removes records from logs (history.lua).
--
--arg names     json    of the logs
--arg ids       json
--arg until_at  number  later records stay

--writes
--include base
--include records
--include history

allow_writes_when_full()
for _, name in ipairs(args.names) do
  local old = {}
  for index, time in ipairs(call_with('ZMSCORE', select(2, log_keys(name)), args.ids) or {}) do
    if time and tonumber(time) <= args.until_at then old[#old + 1] = args.ids[index] end
  end
  remove_from_log(name, old)
end
return 'OK'
