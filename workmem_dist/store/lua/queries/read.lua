#!lua flags=no-writes
-- Several commands on one task's keys, as of one moment. An HMGET stops short once the budget is spent.
-- args: tasks, reads (each [command, key's name, arguments...]), while_busy. Returns their replies.
local SLICE = 32

local function some_fields(key, read)
  local values = {}
  for first = 3, #read, SLICE do
    for _, value in ipairs(call('HMGET', key, unpack(read, first, math.min(first + SLICE - 1, #read)))) do
      values[#values + 1], budget = value, budget - (value and #value or 0) / $CHARACTERS_A_UNIT
    end
    if budget <= 0 then break end
  end
  return values
end

return Queries.read(function(task)
  local replies = {}
  for i, read in ipairs(args.reads) do
    local key = task.key[read[2]]
    replies[i] = read[1] == 'HMGET' and some_fields(key, read) or call(read[1], key, unpack(read, 3))
  end
  return replies
end)
