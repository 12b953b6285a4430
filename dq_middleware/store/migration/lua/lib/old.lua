-- Reaches the keys of format 1.
local old = {}

function old.key(ctx, name)
  return ctx.args.root .. 'v1:' .. name
end

-- A key of the wrong type counts as absent, as it did for the scripts of format 1.
function old.call(ctx, command, name, ...)
  local reply = redis.pcall(command, old.key(ctx, name), ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  local is_damaged = tostring(reply.err):find('WRONGTYPE', 1, true)
  return redis.call(command, old.key(ctx, is_damaged and 'absent' or name), ...)
end

function old.type_of(key)
  return redis.call('TYPE', key).ok
end

-- Returns the first line of a job's record, and its message.
function old.split_job(ctx, room, id, record)
  local header, message = record:match('^([^\n]*)\n(.*)$')
  return header or record, message or old.call(ctx, 'HGET', room .. 'messages', id) or ''
end

return old
