-- Searches a part of the log of successes, from the latest page back.
--
--arg text    text  only the pages that have it are returned
--arg before  text  the score at which the last call has stopped, or `+inf`
--
-- Returns the next `before` (empty at the end), when the last page that it has read was written, and the pages.
local int = require('call.units').int
local successes = require('logs.successes')

local PAGES_PER_READ, MOST_BYTES_READ, MOST_BYTES_RETURNED = 8, 500000, 50000

local ctx = require('call.context').open(args)
local before, written_at, pages = args.before, 0, {}
local bytes_read, bytes_returned = 0, 0
while before ~= '' and bytes_read < MOST_BYTES_READ and bytes_returned < MOST_BYTES_RETURNED do
  local found =
    ctx:call('ZREVRANGEBYSCORE', successes.KEY, '(' .. before, '-inf', 'WITHSCORES', 'LIMIT', '0', int(PAGES_PER_READ))
  for index = 1, #found, 2 do
    local page = found[index]
    bytes_read, written_at = bytes_read + #page, successes.written_at(page)
    if page:find(args.text, 1, true) then
      table.insert(pages, page)
      bytes_returned = bytes_returned + #page
    end
  end
  before = #found == 2 * PAGES_PER_READ and int(tonumber(found[#found])) or ''
end
return {before, int(written_at), unpack(pages)}
