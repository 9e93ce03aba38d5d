#!lua flags=allow-oom
-- Erases one scope of long-term memory, or some versions of one of its keys, oldest first.
-- What stays holds only digests and numbers.
-- args: key (a digest, absent for the whole scope)
-- Returns JSON: {records: how many were erased, more: whether there may be more}
local key = args.key

-- UNLINK frees large values on another thread.
local function erase_scope()
  local count = redis.call('HLEN', scope.records)
  redis.call('UNLINK', scope.totals, scope.records, scope.bodies, scope.versions, scope.origins, scope.index,
    scope.vouchers, scope.standing)
  return count
end

local function reply(erased, more)
  return cjson.encode({records = erased, more = more})
end

return ScopeCalls.once(function()
  -- This makes a tombstone of each promotion so far.
  if redis.call('EXISTS', scope.promotions) == 1 then redis.call('HINCRBY', scope.forgettings, key or '', 1) end
  if not key then return reply(erase_scope(), false) end
  local erased = 0
  while budget > 0 do
    local version = redis.call('ZRANGEBYLEX', scope.versions, '(' .. key, '(' .. key .. '~', 'LIMIT', 0, 1)[1]
    if not version then
      if redis.call('EXISTS', scope.records) == 0 then erase_scope() end
      return reply(erased, false)
    end
    local number = version:match('(%d+) %x+$')
    local id, handle, epoch = Records.first_voucher(number):match('^%d+ (%x+) (%x*) (%d+)$')
    redis.call('ZREM', scope.vouchers, table.concat({number, id, handle, epoch}, ' '))
    redis.call('ZREM', scope.origins, table.concat({handle, epoch, number, id}, ' '))
    redis.call('SREM', scope.standing, id)
    if not Records.first_voucher(number) then
      Records.erase(number)
      erased = erased + 1
    end
    budget = budget - ID_COST
  end
  return reply(erased, true)
end)
