-- Makes a write to a scope safe to repeat. args: receipt (the name of the lane's key), sequence
-- No coordinator tends a scope, so the receipt, which holds only numbers, expires by itself.
function ScopeCalls.once(write)
  local key, sequence = scope[args.receipt], args.sequence
  local last, reply = (redis.call('GET', key) or '0 '):match('^(%d+) (.*)$')
  if tonumber(last) >= sequence then return cjson.decode(reply) end
  reply = write()
  redis.call('SET', key, sequence .. ' ' .. cjson.encode(reply), 'EX', 3600)
  return reply
end
