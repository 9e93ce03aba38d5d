#!lua flags=no-writes
-- Describes some records of one scope of long-term memory, and the newest record of each one's key.
-- args: numbers
-- Returns {{number, summary}, ...}, each record once
local rows, seen = {}, {}

local function describe(number)
  local summary = not seen[number] and redis.call('HGET', scope.records, number)
  seen[number] = true
  if summary then rows[#rows + 1] = {number, summary} end
  return summary
end

for _, number in ipairs(args.numbers) do
  local summary = describe(number)
  if summary then
    local key = string.match(summary, '^%x+')
    local newest = redis.call('ZREVRANGEBYLEX', scope.versions, '(' .. key .. '~', '(' .. key, 'LIMIT', 0, 1)[1]
    describe(string.match(newest, '(%d+) %x+$'))
  end
end
return rows
