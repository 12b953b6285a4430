-- What stands in lines and pools, as members `LINE LEVELTENANT KINDACTOR PLACEID` of one sorted set.
--
-- An entry is a cohort or, in a pool, an offer. An offer stands for a line whose first job could start, and that line
-- has its `pool`, `level`, `tenant`, `place` and `cohort`. Only a tenant's cohorts have an ACTOR, so that a tenant's
-- actors take turns, and all other jobs go by their places.
local bulk = require('call.bulk')
local ids = require('call.ids')
local lines = require('room.lines')
local NO_TENANT = require('constants.Key').NO_TENANT

local entries = {OFFER = '0', COHORT = '1'}

function entries.of_cohort(line, cohort, place)
  local actor = cohort.tenant == NO_TENANT and '' or ids.actor_of(cohort.route)
  return line.id .. ' ' .. (line.is_pool and cohort.thread_level or cohort.level) .. cohort.tenant .. ' 1' .. actor
    .. ' ' .. place .. cohort.id
end

function entries.of_offer(offer, line_id)
  return offer.pool .. ' ' .. offer.level .. offer.tenant .. ' 0 ' .. offer.place .. line_id
end

-- Returns nothing if the member is damaged.
function entries.decode(member)
  local line, rank, kind, actor, rest = member:match('^(%S+) (%d%S+) ([01])(%S*) (%d%S+)$')
  if not line or #rank < 14 or #rest < 17 then return nil end
  return {
    member = member, line = line, level = rank:sub(1, 13), tenant = rank:sub(14), kind = kind, actor = actor,
    place = rest:sub(1, 16), id = rest:sub(17),
  }
end

-- Changes are gathered, and written before the entries are next used.
function entries.flush(ctx)
  if not ctx.entry_changes then return end
  bulk.write_scores(ctx, 'entries', ctx.entry_changes)
  ctx.entry_changes = nil
end

function entries.list(ctx, prefix, count, after)
  entries.flush(ctx)
  return bulk.members_with(ctx, 'entries', prefix, count, after)
end

function entries.add(ctx, line, level, tenant, member)
  if line.entries == 0 and not line.contested_at then line.tenant = tenant end
  if line.tenant ~= tenant then require('room.contests').enter(ctx, line, level, tenant) end
  entries.flush(ctx)
  line.entries = line.entries + ctx:call('ZADD', 'entries', '0', member)
  if not line.level or level < line.level then line.level = level end
  line.first_level, line.firsts = nil, nil
  lines.put(ctx, line)
end

-- Puts `successor`, if there is one, in the place of `member`. What has been read of the line stays of use if `member`
-- was the first of that.
function entries.replace(ctx, line, member, successor)
  ctx.entry_changes = ctx.entry_changes or {}
  ctx.entry_changes[member] = false
  if successor then ctx.entry_changes[successor] = 0 end
  local firsts = line.firsts
  line.firsts = nil
  for prefix, members in pairs(firsts or {}) do
    if members[1] == member then
      table.remove(members, 1)
      local index = 1
      while successor and members[index] and members[index] < successor do index = index + 1 end
      if successor and (members[index] or members.is_whole) then table.insert(members, index, successor) end
      line.firsts = {[prefix] = members}
      return
    end
  end
end

function entries.remove(ctx, line, level, tenant, member)
  entries.replace(ctx, line, member)
  line.entries, line.first_level = line.entries - 1, nil
  lines.put(ctx, line)
  if line.contested_at then require('room.contests').leave(ctx, line, level, tenant) end
end

-- The first few members of the tenant whose turn it is, at the lowest level.
function entries.firsts(ctx, line)
  local prefix = line.id .. ' '
  if line.contested_at and line.entries > 1 then prefix = require('room.contests').next_prefix(ctx, line) end
  line.firsts = line.firsts or {}
  local members = line.firsts[prefix]
  if members and (members[2] or members.is_whole) then return members end
  -- A line that gives one job in a call is likely to give more.
  local count = members and 16 or 3
  members = entries.list(ctx, prefix, count)
  line.firsts[prefix], members.is_whole = members, #members < count
  return members
end

function entries.withdraw_offer(ctx, line)
  local offer = line.offer
  if not offer then return end
  entries.remove(ctx, lines.open(ctx, offer.pool), offer.level, offer.tenant, entries.of_offer(offer, line.id))
  if offer.has_end then ctx:call('ZREM', 'offers:' .. offer.pool, line.id) end
  line.offer = nil
  lines.put(ctx, line)
end

return entries
