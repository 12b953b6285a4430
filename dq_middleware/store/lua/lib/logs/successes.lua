-- The log of the jobs that have succeeded. A command for each job would cost too much, so it keeps whole pages.
--
-- It is a sorted set. A member is the time of its last write, a newline, and then lines that store/successes.py
-- defines. Its score is the number of its last line, counted through all pages.
local int = require('call.units').int

local successes = {KEY = 'successes'}

local KEY = successes.KEY
-- Small pages are joined, or a quiet app would have a page for each job. Each join writes the whole page again.
local LARGEST_JOINED_BYTES = 4000
local EXPIRED_PAGES_PER_CALL = 20

function successes.written_at(page)
  return tonumber(page:match('^%d+')) or 0
end

-- Returns the page and its score, or no page and 0.
local function page_at(ctx, rank)
  local found = ctx:call('ZRANGE', KEY, rank, rank, 'WITHSCORES')
  return found[1], tonumber(found[2]) or 0
end

local function remove_up_to(ctx, number)
  ctx:call('ZREMRANGEBYSCORE', KEY, '-inf', int(number))
end

local function remove_expired(ctx, span)
  for _ = 1, EXPIRED_PAGES_PER_CALL do
    local page, number = page_at(ctx, '0')
    if not page or successes.written_at(page) >= ctx.now - span then return end
    remove_up_to(ctx, number)
  end
end

-- Removes the last page and returns its lines, if it has room for more. Otherwise it returns an empty text.
-- A join renews the page, so a page that has an old line is left to expire.
local function reopen(ctx, page, number, more_bytes, span)
  local first_end = page and tonumber(page:match('\n%S+ (%d+)'))
  if not first_end or first_end < ctx.now - span / 10 or #page + more_bytes > LARGEST_JOINED_BYTES then return '' end
  ctx:call('ZREMRANGEBYSCORE', KEY, int(number), '+inf')
  return page:match('\n(.*\n)') or ''
end

-- A test's clock stands still, so there the jobs' times run ahead of it. Later records must still come after them.
local function time_of_write(ctx, lines)
  return ctx.is_clock_set and ctx:take_fence(select(2, lines:gsub('\n', ''))) or int(ctx.now)
end

-- `log.sizes` divides the lines into pages, as `{lines, bytes}` for each.
-- The log keeps the pages of its last `log.most` lines, each for `log.span`.
function successes.add(ctx, lines, log)
  remove_expired(ctx, log.span)
  local last_page, number = page_at(ctx, '-1')
  local earlier_lines = reopen(ctx, last_page, number, #lines, log.span)
  local time, start = time_of_write(ctx, lines), 1
  for _, size in ipairs(log.sizes) do
    local count, bytes = unpack(size)
    number = number + count
    ctx:call('ZADD', KEY, int(number), time .. '\n' .. earlier_lines .. lines:sub(start, start + bytes - 1))
    start, earlier_lines = start + bytes, ''
  end
  remove_up_to(ctx, number - log.most)
  ctx:call('PEXPIRE', KEY, ctx:ttl(log.span))
end

return successes
