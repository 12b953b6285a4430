"""The embedded Redis, made quick enough for a test to run an hour of jobs."""

from collections.abc import Callable
from typing import Any

from ..store.connection import Connection
from ..store.embedded import embedded_client
from ..store.link import Link
from ..store.scripts import Argument, Script

# Each part of this script saves fakeredis some work, and none changes what a script decides.
_PRELUDE = """
-- It compiles a script for each call, and then collects all garbage.
redis.compiled = {}
collectgarbage('setpause', 1000)
collectgarbage = function() end

-- A command costs it more than a script costs Redis, so a read is remembered until its key is written.
local call, remembered, is_read, was_written = redis.call, {}, {}, {}
for name in ('GET HGET HGETALL HEXISTS HLEN LINDEX LRANGE ZCARD ZCOUNT ZLEXCOUNT ZMSCORE ZRANGE ZRANGEBYLEX '
  .. 'ZREVRANGE ZSCORE'):gmatch('%S+') do
  is_read[name] = true
end
function redis.call(command, key, ...)
  -- No reply is ever lost here, so none needs a receipt.
  if key and key:find('}:v%d+:receipt:') then return false end
  if command == 'MGET' then
    local values = {key, ...}
    for index, name in ipairs(values) do values[index] = redis.call('GET', name) end
    return values
  end
  if not (is_read[command] or (command == 'EXISTS' and not ...)) then
    if (command == 'HDEL' or command == 'ZREM') and not was_written[key] then return 0 end
    if key and command ~= 'DEL' then was_written[key] = true end
    for _, argument in ipairs({key, ...}) do remembered[argument] = nil end
    return call(command, key, ...)
  end
  local replies, request = remembered[key] or {}, table.concat({command, ...}, ' ')
  remembered[key] = replies
  if replies[request] == nil then replies[request] = call(command, key, ...) end
  -- A script may change the list that it gets.
  return type(replies[request]) == 'table' and {unpack(replies[request])} or replies[request]
end
-- Only scripts write here, so no key has the wrong type.
redis.pcall = redis.call

-- It lists the globals before each command, so they move to where only a lookup finds them.
local globals, library = _G, {}
setmetatable(globals, {__index = library})
for name, value in pairs(globals) do library[name], globals[name] = value, nil end
"""


class QuickConnection(Connection):
    """A connection to a new, empty server. Only scripts may write to that server."""

    def __init__(self, namespace: str, clock: Callable[[], int]) -> None:
        self._server: Any = embedded_client()
        self._server.eval(_PRELUDE, 0)
        self._known_scripts = self._server.connection_pool.connection_kwargs["server"].script_cache
        super().__init__(self._server, namespace, clock)

    def _evaluate(self, link: Link, lua: Script, call: list[Argument]) -> Any:
        if lua.sha.encode() not in self._known_scripts:
            self._server.eval(f"redis.compiled['{lua.sha}'] = function()\n{lua.source}\nend", 0)
            self._known_scripts[lua.sha.encode()] = f"return redis.compiled['{lua.sha}']()".encode()
        return super()._evaluate(link, lua, call)
