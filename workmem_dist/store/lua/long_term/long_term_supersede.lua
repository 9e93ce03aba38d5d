#!lua
-- Fences off a handle's earlier epochs in one scope of long-term memory, and withdraws some of what they added.
-- args: handle (a digest), epoch (12 digits)
-- Returns 1 if there may be more to withdraw, else 0.

if tonumber(args.epoch) > tonumber(redis.call('HGET', scope.fences, args.handle) or 0) then
  redis.call('HSET', scope.fences, args.handle, args.epoch)
end
while budget > 0 do
  local added = redis.call('ZRANGEBYLEX', scope.origins, '(' .. args.handle, '(' .. args.handle .. ' ' .. args.epoch, 'LIMIT', 0, 1)[1]
  if not added then return 0 end
  local epoch, number, id = added:match('(%d+) (%d+) (%x+)$')
  redis.call('ZREM', scope.origins, added)
  redis.call('SREM', scope.ids, id)
  redis.call('ZREM', scope.vouchers, table.concat({number, id, args.handle, epoch}, ' '))
  if not Records.first_voucher(number) then Records.erase(number) end
  budget = budget - ID_COST
end
return 1
