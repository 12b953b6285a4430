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

-- A join renews the page, so a page that has an old line is left to expire.
local function may_join(ctx, page, lines, span)
  local first_end = tonumber(page:match('\n%S+ (%d+)')) or 0
  return #page + #lines <= LARGEST_JOINED_BYTES and first_end > ctx.now - span / 10
end

-- A test's clock stands still, so there the jobs' times run ahead of it. Later records must still come after them.
local function time_of_write(ctx, pages)
  if not ctx.is_clock_set then return int(ctx.now) end
  local count = 0
  for _, page in ipairs(pages) do count = count + page.count end
  return ctx:take_fence(count)
end

-- Adds `pages`, each `{count, lines}`. The log keeps the pages of its last `most` lines, each for `span`.
function successes.add(ctx, pages, most, span)
  remove_expired(ctx, span)
  local time, last, number = time_of_write(ctx, pages), page_at(ctx, '-1')
  if last and may_join(ctx, last, pages[1].lines, span) then
    ctx:call('ZREMRANGEBYSCORE', KEY, int(number), '+inf')
    pages[1].lines = (last:match('\n(.*\n)') or '') .. pages[1].lines
  end
  for _, page in ipairs(pages) do
    number = number + page.count
    ctx:call('ZADD', KEY, int(number), time .. '\n' .. page.lines)
  end
  remove_up_to(ctx, number - most)
  ctx:call('PEXPIRE', KEY, ctx:ttl(span))
end

return successes
