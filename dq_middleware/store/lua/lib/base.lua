-- Shared by every script. All times are microseconds on Redis's clock.
--
-- KEYS[1] is the start of the namespace's keys. Its hash tag puts them all in one Cluster slot.
--
--arg caller       text    the name of the caller's connection
--arg call_number  text    rises with each call on that connection
--arg clock        number  the time, if a test has set the clock
--arg overfills    flag    whether the call may write although Redis is full (overfill.py)

local SECOND = 1000000
local DAY = 86400 * SECOND
-- Later than any real time, and still exact in a double.
local NEVER = 9e15
-- Leases outlast an outage of up to this long (silences.lua).
local LONGEST_SILENCE = 30 * DAY

local match, format = string.match, string.format
local max, min, floor = math.max, math.min, math.floor

local PREFIX = KEYS[1] .. Format.PREFIX
local FORMAT_KEY = KEYS[1] .. 'format'
local RECEIPT_KEY = PREFIX .. 'receipt:' .. args.caller
local FENCE_KEY = PREFIX .. 'fence'
-- Without it no guard has an account in callers.lua, so an app that never calls `acquire` pays nothing for them.
local HAS_CALLERS_KEY = PREFIX .. Key.ROOM .. 'has-callers'
local PATTERNS_KEY = PREFIX .. Key.ROOM .. 'patterns'
local PULSE_KEY = PREFIX .. Key.ROOM .. 'pulse'

local now, clock_is_set = args.clock, args.clock ~= nil
if not clock_is_set then
  local time = redis.call('TIME')
  now = time[1] * SECOND + time[2]
end

-- tostring() and cjson keep 14 digits, and a time has 16.
local function int(number)
  return format('%d', number)
end

local function seconds_until(time)
  return max(0, time - now) / SECOND
end

-- Expiry only tidies up: what has lapsed is decided by times kept in the values.
local function ttl(span)
  return int((clock_is_set and span + DAY or span) / 1000 + 1000)
end

--include damage

local stored_format, receipt, last_fence, has_news, has_callers, pattern_lengths, stored_pulse =
  unpack(call('MGET', FORMAT_KEY, RECEIPT_KEY, FENCE_KEY, NEWS_KEY, HAS_CALLERS_KEY, PATTERNS_KEY, PULSE_KEY))
local format_record, version = match(stored_format or '', '^((%d*) ?%d*)')
if (tonumber(version) or 0) > Format.VERSION then return redis.error_reply('DQFORMAT ' .. version) end
if version == '' then format_record = '' end

-- A call whose reply was lost is sent again. It gets the first reply and changes nothing.
local function earlier_reply()
  local number, start = match(receipt or '', '^(%d+) ()')
  return number and tonumber(number) >= tonumber(args.call_number) and string.sub(receipt, start)
end

local function with_receipt(reply)
  call('SET', RECEIPT_KEY, args.call_number .. ' ' .. reply, 'PX', '30000')
  return reply
end

-- A script that begins by deleting may go on writing when Redis is full. A demoted master refuses it at once.
local function allow_writes_when_full()
  call('DEL', RECEIPT_KEY)
end

if args.overfills then allow_writes_when_full() end

-- Rises with each call, and follows the clock so that it also rises after Redis has lost its data.
local function next_fence()
  last_fence = int(max(now, (tonumber(last_fence) or 0) + 1))
  call('SET', FENCE_KEY, last_fence, 'PX', '86400000')
  return last_fence
end

-- Says that a guard has more room than before. Without lines.lua, which replaces it, no job waits to hear.
local function notify() end
