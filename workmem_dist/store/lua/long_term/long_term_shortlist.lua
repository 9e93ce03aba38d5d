#!lua flags=no-writes
-- Describes some records of one scope of long-term memory, and the newest record of each one's key.
--
-- KEYS: the scope's records and versions
-- ARGV[1]: [NUMBER, ...]
-- Returns {"NUMBER KEY AT BODY PARTS LENGTH TERM...", ...}, each record once
local records, versions = unpack(KEYS)
local rows, seen = {}, {}

local function describe(number)
  local summary = not seen[number] and redis.call('HGET', records, number)
  seen[number] = true
  if summary then rows[#rows + 1] = number .. ' ' .. summary end
  return summary
end

for _, number in ipairs(cjson.decode(ARGV[1])) do
  local summary = describe(number)
  if summary then
    local key = string.match(summary, '^%x+')
    local newest = redis.call('ZREVRANGEBYLEX', versions, '(' .. key .. '~', '(' .. key, 'LIMIT', 0, 1)[1]
    describe(string.match(newest, '(%d+) %x+$'))
  end
end
return rows
