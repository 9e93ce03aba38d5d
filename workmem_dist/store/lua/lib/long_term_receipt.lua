-- As lib/receipts, for one scope of long-term memory. The key after the scope's ten is the lane's, and ARGV[1] has its `sequence`.
-- No coordinator tends a scope, so the receipt, which holds only numbers, expires by itself.
local function with_receipt(write)
  local key, sequence = KEYS[11], cjson.decode(ARGV[1]).sequence
  local last, reply = (redis.call('GET', key) or '0 '):match('^(%d+) (.*)$')
  if tonumber(last) >= sequence then return cjson.decode(reply) end
  reply = write()
  redis.call('SET', key, sequence .. ' ' .. cjson.encode(reply), 'EX', 3600)
  return reply
end
