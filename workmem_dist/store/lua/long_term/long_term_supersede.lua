#!lua
-- Fences off a handle's earlier epochs in one scope of long-term memory, and withdraws some of what they added.
--
-- KEYS: as in long_term_add.lua, without the receipt
-- ARGV[1]: {handle: digest, epoch: 12 digits}
-- Returns 1 if there may be more to withdraw, else 0.
--include long_term_erase
local origin = cjson.decode(ARGV[1])

if tonumber(origin.epoch) > tonumber(redis.call('HGET', fences, origin.handle) or 0) then
  redis.call('HSET', fences, origin.handle, origin.epoch)
end
while budget > 0 do
  local added = redis.call('ZRANGEBYLEX', origins, '(' .. origin.handle, '(' .. origin.handle .. ' ' .. origin.epoch, 'LIMIT', 0, 1)[1]
  if not added then return 0 end
  local epoch, number, id = added:match('(%d+) (%d+) (%x+)$')
  redis.call('ZREM', origins, added)
  redis.call('SREM', ids, id)
  redis.call('ZREM', vouchers, table.concat({number, id, origin.handle, epoch}, ' '))
  if not first_voucher(number) then erase(number) end
  budget = budget - ID_COST
end
return 1
