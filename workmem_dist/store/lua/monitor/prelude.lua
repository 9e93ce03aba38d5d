local call, monitor, erased = redis.call, KEYS[1], KEYS[2]

-- How many entries were trimmed, the id from which none was, and the newest id that was erased.
local function extent()
  local info, flat = {}, call('XINFO', 'STREAM', monitor)
  for i = 1, #flat, 2 do info[flat[i]] = flat[i + 1] end
  local noted = call('HMGET', erased, 'count', 'trimmed', 'first', 'last')
  local trimmed = info['entries-added'] - info.length - tonumber(noted[1] or 0)
  local oldest = call('XRANGE', monitor, '-', '+', 'COUNT', 1)[1]
  return trimmed, tonumber(noted[2] or -1) == trimmed and noted[3] or oldest and oldest[1] or '0-1', noted[4] or '0-0'
end
