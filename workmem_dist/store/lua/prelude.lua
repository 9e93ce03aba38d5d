-- What every script of a partition starts with: its arguments by name, the partition's keys and the server's time.
-- Constant arguments of busy commands are written as strings: Redis formats a number as a float, which is slow.
local call = redis.call
local args = cjson.decode(ARGV[1])
local partition = $PARTITION_KEYS
local NONE = {}
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Units of work left to this call. What does not fit is left for the next, so no call holds Redis for long.
local budget = $BUDGET

-- Names inside a member or a field are joined by tabs, and numbers are padded so that they sort as text.
local function join(...) return table.concat({...}, '\t') end
local function padded(number) return string.format('%012.0f', number) end

-- The members of a sorted set that start with `prefix`, without it.
local function members(key, prefix, limit, after)
  local from = after and '(' .. prefix .. '\t' .. after or '[' .. prefix .. '\t'
  local found = call('ZRANGE', key, from, '(' .. prefix .. '\n', 'BYLEX', 'LIMIT', '0', limit)
  for i, member in ipairs(found) do found[i] = member:sub(#prefix + 2) end
  return found
end

-- A count that is absent at zero.
local function tally(counts, name, by)
  local count = (counts[name] or 0) + by
  counts[name] = count ~= 0 and count or nil
end

local function sooner(a, b)
  return a and b and math.min(a, b) or a or b
end

-- The reply of a script that changed nothing.
local function refuse(kind, message)
  return {refused = kind, message = message}
end
