-- All times are microseconds on Redis's clock.
local units = {
  SECOND = 1000000,
  DAY = 86400000000,
  -- Later than any real time, and still exact in a double.
  NEVER = 9e15,
}

-- tostring() and cjson keep 14 digits, and a time has 16.
function units.int(number)
  return string.format('%d', number)
end

return units
