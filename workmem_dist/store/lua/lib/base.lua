-- What every script starts with: its arguments by name, the partition's keys and the server's time.
-- Constant arguments of busy commands are written as strings: Redis formats a number as a float, which is slow.
local call = redis.call
local args = cjson.decode(ARGV[1])
local partition = PARTITION_KEYS
local NONE = {}
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Units of work left to this call. What does not fit is left for the next, so no call holds Redis for long.
local budget = 160

-- Members of an index are names joined by tabs. This gives those that start with `prefix`, without it.
local function members(key, prefix, limit, after)
  local from = after and '(' .. prefix .. '\t' .. after or '[' .. prefix .. '\t'
  local found = call('ZRANGE', key, from, '(' .. prefix .. '\n', 'BYLEX', 'LIMIT', '0', limit)
  for i, member in ipairs(found) do found[i] = member:sub(#prefix + 2) end
  return found
end

local function overdue(key, limit)
  return call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', '0', limit)
end

local function earliest(key)
  return tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2])
end

local function alive_until(holder)
  local deadline = tonumber(call('ZSCORE', partition.holders, holder))
  return deadline and deadline > now and deadline or nil
end

-- Signals are hints, so an ACL that forbids the channel only slows things down. Returns whether anyone heard.
local function signal(channel, message)
  local heard = redis.pcall('PUBLISH', partition.tasks:match('^[^{]*') .. channel, message)
  return heard ~= 0
end
