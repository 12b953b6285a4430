-- Lines. A guard's line is named after its resource, and holds the lanes (lanes.lua) that wait for room there.
-- A pool is a line for threads. It also holds offers: each stands for a guard's line whose first job could start.
--
-- room:entries  sorted set, in the order of its members `LINE LEVELTENANT KINDPLACEID`. KIND is 0 for an offer and
--               1 for a lane. LEVEL has 13 digits and PLACE has 16.
-- room:lines    hash of the guards' lines
--                 entries, jobs  how many it has
--                 tenant         its only tenant, until a second one comes, at `contested_at`
--                 common         the resources and the queue that all its lanes need, between spaces
--                 refused_at     when its guard last had no room
--                 behind         the line that it sleeps behind. That line then `has_sleepers`.
--                 offer          `POOL LEVEL TENANT PLACE LANE_ID`
--                 saved          `UNTIL AMOUNT JOB_ID LEVELPLACE`, for a job that would otherwise starve
--                 passed         `QUEUE TIME` of the last lane that it passed over
-- room:long-lines  hash whose fields are the lines that have had several jobs, for `dqm status` to find
-- room:pools    hash of the pools, which are named after a queue. A route has its own if some worker of its queue
--               cannot run it, and that name with a `p` while its actor is paused.
--                 level, offers_end  no later than its first entry's, and its first offer's
--                 served_at, lane_is_next  so that pools take turns, and offers and lanes do
-- room:offers:POOL  sorted set of the offered lines that other queues wait on too, by when the offer ends
-- line:KEY      format 1's lines, with a marker for each line here. So a key's lines can be found, by either release.

local ENTRIES = ROOM .. 'entries'
local LINES = new_table('lines', {
  'entries', 'tenant', 'contested_at', 'jobs', 'common', 'refused_at', 'behind', 'has_sleepers', 'offer', 'saved',
  'passed', 'is_long',
})
local POOLS = new_table('pools', {
  'entries', 'tenant', 'contested_at', 'level', 'offers_end', 'served_at', 'lane_is_next',
})
local level_texts = {}
local MARKER = '|' .. Key.ANY_ROUTE .. '9000000000000000.'

-- Corrections of places (lanes.lua), which are written before ENTRIES is next used.
local moved_entries = {}

local function flush_entries()
  if not next(moved_entries) then return end
  write_scores(ENTRIES, moved_entries, '%d')
  moved_entries = {}
end

local function entries_with(prefix, count)
  flush_entries()
  return members_with(ENTRIES, prefix, count)
end

local function is_pool(id)
  return not string.find(id, ':', 1, true)
end

local function get_line(id)
  return get_record(is_pool(id) and POOLS or LINES, id)
end

local function put_line(line)
  put_record(is_pool(line.id) and POOLS or LINES, line)
end

local function open_line(id)
  local line = get_line(id)
  if not line then
    line = {id = id, entries = 0, jobs = 0, served_at = now, is_new = true}
    put_line(line)
  end
  return line
end

local function level_text(level)
  level_texts[level] = level_texts[level] or format('%013d', level + 2e12)
  return level_texts[level]
end

-- Gives the entry's level, tenant, kind, place and id.
local function parse_entry(member)
  return match(member, '^%S+ (%d%d%d%d%d%d%d%d%d%d%d%d%d)(%S+) ([01])(%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d)(%S+)$')
end

-- Tenants get turns only once there are two at a level.
local function compete(line, level, tenant)
  local ledger = ledger_of(line, level)
  if turn_of(ledger, tenant) then return end
  if next_tenant(ledger) then return join_turns(ledger, tenant) end
  local _, other = parse_entry(entries_with(line.id .. ' ' .. level, '1')[1] or '')
  if not other or other == tenant then return end
  local first = tenant_of(other)
  local has_had_a_turn = first.running > 0 or first.estimate
  join_turns(ledger, has_had_a_turn and tenant or other)
  join_turns(ledger, has_had_a_turn and other or tenant)
  line.contested_at = now
end

local function add_entry(line, level, tenant, ending)
  if line.entries == 0 and not line.contested_at then line.tenant = tenant end
  if line.tenant ~= tenant then
    line.tenant, line.contested_at = nil, line.contested_at or now
    compete(line, level, tenant)
  end
  flush_entries()
  line.entries = line.entries + call('ZADD', ENTRIES, '0', line.id .. ' ' .. level .. tenant .. ' ' .. ending)
  if not line.level or level < line.level then line.level = level end
  line.first_level, line.firsts = nil, nil
  put_line(line)
end

-- If `member` is the first that was read, removes it there, and puts `successor` in its order. Says whether it was.
local function replace_first(line, member, successor)
  for prefix, members in pairs(line.firsts or {}) do
    if members[1] == member then
      table.remove(members, 1)
      line.firsts = {[prefix] = members}
      moved_entries[member] = false
      if not successor then return true end
      moved_entries[successor] = 0
      local index = 1
      while members[index] and members[index] < successor do index = index + 1 end
      if members[index] or members.is_whole then table.insert(members, index, successor) end
      return true
    end
  end
end

local function remove_entry(line, level, tenant, ending)
  local prefix = line.id .. ' ' .. level .. tenant .. ' '
  if not line.contested_at and replace_first(line, prefix .. ending) then
    line.entries = line.entries - 1
    return put_line(line)
  end
  flush_entries()
  line.entries = line.entries - call('ZREM', ENTRIES, prefix .. ending)
  line.first_level, line.firsts = nil, nil
  put_line(line)
  if not line.contested_at then return end
  local ledger = ledger_of(line, level)
  if turn_of(ledger, tenant) and not entries_with(prefix, '1')[1] then set_turn(ledger, tenant, false) end
end

-- The first few entries of the tenant whose turn it is, at the lowest level.
local function first_entries(line)
  local prefix, tenant = line.id .. ' ', nil
  if line.contested_at and line.entries > 1 then
    line.first_level = line.first_level or parse_entry(entries_with(prefix, '1')[1] or '')
    tenant = line.first_level and next_tenant(ledger_of(line, line.first_level))
    if tenant then prefix = prefix .. line.first_level .. tenant .. ' ' end
  end
  line.firsts = line.firsts or {}
  local members = line.firsts[prefix]
  if not members or not (members[2] or members.is_whole) then
    -- A line that gives one job in a call is likely to give more.
    local count = members and 16 or 3
    members = entries_with(prefix, int(count))
    line.firsts[prefix], members.is_whole = members, #members < count
  end
  if members[1] or not tenant then return members end
  set_turn(ledger_of(line, line.first_level), tenant, false)
  return first_entries(line)
end

local function withdraw_offer(line)
  if not line.offer then return end
  local pool, level, tenant, place = match(line.offer, '^(%S+) (%S+) (%S+) (%S+)')
  remove_entry(open_line(pool), level, tenant, '0' .. place .. line.id)
  call('ZREM', ROOM .. 'offers:' .. pool, line.id)
  line.offer = nil
  put_line(line)
end

-- Has the line looked at by that time.
local function wake_line(line, time)
  if line.behind then
    line.behind = nil
    put_line(line)
  end
  if line.is_new then timers.known[line.id] = timers.known[line.id] or false end
  schedule_by(line.id, time)
end

-- The guard's line, if jobs wait in it for this guard and not for another.
local function waiting_line(guard)
  local line = get_record(LINES, guard.resource)
  return line and line.entries > 0 and not line.behind and line
end

local function notify_line(guard)
  if waiting_line(guard) then schedule_by(guard.resource, now) end
end

function notify(guard)
  notify_line(guard)
  notify_first_caller(guard)
end

-- Since when the line's first job has waited only for a worker. It is in the future while its guard has no room.
local function ready_since(line)
  return line.offer and tonumber(match(line.offer, '(%S+) %S+$')) or scheduled(line.id) or 0
end

-- The resources on a key that jobs wait for, in either format.
local function resources_with_lines(key)
  local found, from = {}, '-'
  while true do
    local member = call('ZRANGEBYLEX', PREFIX .. 'line:' .. key, from, '+', 'LIMIT', '0', '1')[1]
    local variant = member and match(member, '^(%w+)|')
    if not variant then return found end
    found[#found + 1], from = variant .. ':' .. key, '(' .. variant .. '|~'
  end
end

local function saved_until(line)
  return line.saved and tonumber(match(line.saved, '^%d+')) or 0
end

-- Half of a script, replayed after a crash (docs/guarantees.md), can leave a count too low.
local function is_empty(line)
  if line.entries > 0 then return false end
  flush_entries()
  line.entries = call('ZLEXCOUNT', ENTRIES, '[' .. line.id .. ' ', '(' .. line.id .. '!')
  if line.entries == 0 then return true end
  line.common, line.level = ' ', level_text(-2e12)
  if not is_pool(line.id) then schedule(line.id, now) end
  return false
end

local function close_line(line)
  withdraw_offer(line)
  if saved_until(line) > now then return schedule(line.id, saved_until(line)) end
  local variant, key = match(line.id, '^([^:]*):(.*)$')
  if not line.is_new then call('ZREM', PREFIX .. 'line:' .. key, variant .. MARKER) end
  if line.is_long then call('HDEL', ROOM .. 'long-lines', line.id) end
  schedule(line.id, false)
  delete_record(LINES, line.id)
end

local function write_lines()
  flush_entries()
  local has_opened
  for id in pairs(LINES.changed) do
    local line = LINES.loaded[id]
    if line and is_empty(line) then close_line(line) end
    if line and line.jobs > 2 and line.entries > 0 and not line.is_long then
      line.is_long = call('HSET', ROOM .. 'long-lines', id, '') and true
    end
    if line and line.is_new and LINES.loaded[id] then
      local variant, key = match(id, '^([^:]*):(.*)$')
      has_opened = call('ZADD', PREFIX .. 'line:' .. key, '0', variant .. MARKER)
    end
  end
  -- The first release looks for markers only if it has a job.
  if has_opened then call('HSET', PREFIX .. 'jobs', Key.PLACEHOLDER, Key.ANY_ROUTE .. ' 0 = 0 0 g 0 0 0 - 0 []') end
  if write_records(LINES) and call('EXISTS', ROOM .. 'lines') == 0 then
    call('HDEL', PREFIX .. 'jobs', Key.PLACEHOLDER)
  end

  flush_entries()
  for id in pairs(POOLS.changed) do
    local pool = POOLS.loaded[id]
    if pool and is_empty(pool) then
      delete_record(POOLS, id)
    elseif pool and pool.is_new then
      notify_workers(string.sub(id, 1, 10), now)
    end
  end
  write_records(POOLS)
end
