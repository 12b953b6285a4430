-- Moves stored data that cannot be read out of the way, so that it stops nothing else.
-- A script that only reads takes such data for absent, and leaves it to a worker.
--
-- set-aside       hash of `NAME FIELD -> value`, for a part of a key
-- set-aside:NAME  a whole key
-- set-aside-news  a line for each of those that no worker has logged yet

local SET_ASIDE, NEWS_KEY = PREFIX .. 'set-aside', PREFIX .. 'set-aside-news'

local function report_damage(what)
  local news = redis.call('MGET', NEWS_KEY)[1] or ''
  if #news < 65536 then redis.call('SET', NEWS_KEY, news .. what .. '\n', 'PX', ttl(30 * DAY)) end
end

local function set_key_aside(key)
  if IS_READ_ONLY then return end
  local name = string.sub(key, #PREFIX + 1)
  -- An ACL may forbid RENAME.
  if redis.pcall('RENAME', key, SET_ASIDE .. ':' .. name).err then redis.call('DEL', key) end
  redis.call('PEXPIRE', SET_ASIDE .. ':' .. name, ttl(30 * DAY))
  report_damage(name)
  -- A rate limit's count is now unknown, so its window counts as full.
  local window, limited = match(name, '^r(%d+):(.*)$')
  if window then redis.call('SET', PREFIX .. 'hold:' .. limited, int(now + window), 'PX', ttl(tonumber(window))) end
end

-- The last error that Redis gave for its own state, such as being read-only, or for a missing right.
local refusal

-- Like redis.call, but a key of the wrong type is set aside and then counts as absent.
local function call(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  local problem = tostring(reply.err)
  if match(problem, 'WRONGTYPE') or match(problem, 'hash value is not an integer') then
    if IS_READ_ONLY then return redis.call((...), PREFIX .. 'absent', select(3, ...)) end
    set_key_aside((select(2, ...)))
  elseif not match(problem, '^ERR') or match(problem, 'ACL') or match(problem, 'user executing') then
    refusal = reply
  end
  return redis.call(...)
end

-- Keeps a copy of one field or member. The caller removes it.
local function set_aside(name, field, value)
  if IS_READ_ONLY then return end
  local what = name .. ' ' .. field
  if call('HSET', SET_ASIDE, what, value) == 1 then report_damage(what) end
  call('PEXPIRE', SET_ASIDE, ttl(30 * DAY))
end
