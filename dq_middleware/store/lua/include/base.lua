-- Shared by every script. All times are microseconds on Redis's clock.
--
-- KEYS[1]  the namespace's prefix, whose hash tag puts every key in one Cluster slot
-- ARGV[1]  the caller's connection
-- ARGV[2]  that connection's call number
-- ARGV[3]  the time, if a test has set the clock; else empty

local FORMAT = 1
local SECOND = 1000000
local DAY = 86400 * SECOND
-- Later than any real time, and still exact in a double.
local NEVER = 9e15

local match, format = string.match, string.format
local max, min, floor = math.max, math.min, math.floor

local V = KEYS[1] .. 'v1:'
local FORMAT_KEY = KEYS[1] .. 'format'
local RECEIPT_KEY = V .. 'receipt:' .. ARGV[1]
local FENCE_KEY = V .. 'fence'

local clock_is_set = ARGV[3] ~= ''
local now
if clock_is_set then
  now = tonumber(ARGV[3])
else
  local time = redis.call('TIME')
  now = time[1] * SECOND + time[2]
end

-- tostring() and cjson keep 14 digits, and a time has 16.
local function int(number)
  return format('%d', number)
end

-- Expiry only tidies up: what has lapsed is decided by times kept in the values.
local function ttl(span)
  return int((clock_is_set and span + DAY or span) / 1000 + 1000)
end

--include damage

local stored = call('MGET', FORMAT_KEY, RECEIPT_KEY, FENCE_KEY, NEWS_KEY)
local format_record = match(stored[1] or '', '^%d+ ?%d*') or ''
if (tonumber(match(format_record, '^%d+')) or FORMAT) > FORMAT then
  return redis.error_reply('DQFORMAT ' .. match(format_record, '^%d+'))
end

-- A call whose reply was lost is sent again. It gets the first reply and changes nothing.
local function earlier_reply()
  local number, reply = match(stored[2] or '', '^(%d+) (.*)$')
  return number and tonumber(number) >= tonumber(ARGV[2]) and reply
end

local function with_receipt(reply)
  call('SET', RECEIPT_KEY, ARGV[2] .. ' ' .. reply, 'PX', '30000')
  return reply
end

-- A script that begins by deleting may go on writing when Redis is full. A demoted master refuses it at once.
local function allow_writes_when_full()
  call('DEL', RECEIPT_KEY)
end

-- Rises with each call, and follows the clock so that it also rises after Redis has lost its data.
local function next_fence()
  stored[3] = int(max(now, (tonumber(stored[3]) or 0) + 1))
  call('SET', FENCE_KEY, stored[3], 'PX', '86400000')
  return stored[3]
end

-- Says that a guard has more room than before. Without lines.lua, which replaces it, no job waits to hear.
local function poke() end
