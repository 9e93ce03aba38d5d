#!lua flags=allow-oom
-- Erases one scope of long-term memory, or some versions of one of its keys, oldest first.
-- Only `ids` and `fences` stay, which hold digests of task handles and promotion ids, and for an hour the receipts.
--
-- KEYS: as in long_term_add.lua
-- ARGV[1]: {key: digest, absent for the whole scope; sequence}
-- Returns {records erased, 1 if there may be more else 0}
--include long_term_erase
--include long_term_receipt
local key = cjson.decode(ARGV[1]).key

-- UNLINK frees large values on another thread.
local function erase_scope()
  local count = redis.call('HLEN', records)
  redis.call('UNLINK', totals, records, bodies, versions, origins, index, vouchers, standing)
  return count
end

return with_receipt(function()
  if not key then return {erase_scope(), 0} end
  local erased = 0
  while budget > 0 do
    local version = redis.call('ZRANGEBYLEX', versions, '(' .. key, '(' .. key .. '~', 'LIMIT', 0, 1)[1]
    if not version then
      if redis.call('EXISTS', records) == 0 then erase_scope() end
      return {erased, 0}
    end
    local number = version:match('(%d+) %x+$')
    local id, handle, epoch = first_voucher(number):match('^%d+ (%x+) (%x*) (%d+)$')
    redis.call('ZREM', vouchers, table.concat({number, id, handle, epoch}, ' '))
    redis.call('ZREM', origins, table.concat({handle, epoch, number, id}, ' '))
    redis.call('SREM', standing, id)
    if not first_voucher(number) then
      erase(number)
      erased = erased + 1
    end
    budget = budget - ID_COST
  end
  return {erased, 1}
end)
