-- What an operator's change means for the jobs that wait.

-- Has workers of either release look at the key's lines now.
local function notify_key(key)
  local from = '-'
  while true do
    local member = call('ZRANGEBYLEX', PREFIX .. 'line:' .. key, from, '+', 'LIMIT', '0', '1')[1]
    local variant, route = match(member or '', '^(%w+)|(..........)')
    if not variant then return end
    local resource = variant .. ':' .. key
    if route ~= Key.ANY_ROUTE then
      call('ZADD', PREFIX .. 'agenda:' .. route, 'LT', int(now), resource)
      call('ZADD', PREFIX .. 'routes', 'LT', int(now), route)
      notify_workers(route, now)
    elseif get_line(resource) then
      wake_line(get_line(resource), now)
    end
    from = '(' .. variant .. '|' .. route .. '~'
  end
end
