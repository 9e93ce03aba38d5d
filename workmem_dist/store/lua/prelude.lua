-- What every script of a partition or a task starts with.
-- Constant arguments of busy commands are written as strings: Redis formats a number as a float, which is slow.
local call = redis.call
local args = cjson.decode(ARGV[1])
local NONE = {}

-- Units of work left to this call. What does not fit is left for the next, so no call holds Redis for long.
local budget = $BUDGET

-- Names inside a member or a field are joined by tabs, and numbers are padded so that they sort as text.
local function join(a, b, c, ...)
  if ... then return table.concat({a, b, c, ...}, '\t') end
  return c and a .. '\t' .. b .. '\t' .. c or b and a .. '\t' .. b or a
end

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
