#!lua
-- Adds one record to a scope, unless its id was added before, its value is unchanged, its epoch is superseded
-- or the same promotion was forgotten.
-- args: as lib/long_term_record needs them, and id, handle, promotion (digests), epoch (12 digits)
-- ARGV[2]: part 0 of the body. The caller has written the others
-- Returns 0, having written nothing, if a part is missing. Else 1.

-- Records may arrive out of date order, so the value is compared with the next one too.
local function number_with_same_value()
  local here = '(' .. args.key .. ' ' .. args.at .. '~'
  local neighbours = {
    redis.call('ZREVRANGEBYLEX', scope.versions, here, '(' .. args.key, 'LIMIT', 0, 1),
    redis.call('ZRANGEBYLEX', scope.versions, here, '(' .. args.key .. '~', 'LIMIT', 0, 1),
  }
  for _, found in ipairs(neighbours) do
    local number, value = string.match(found[1] or '', '(%d+) (%x+)$')
    if value == args.value then return number end
  end
end

local function store()
  local number = string.format('%010d', redis.call('HINCRBY', scope.totals, 'last', 1))
  Records.store(number, args, ARGV[2])
  return number
end

local function times_forgotten(key)
  return tonumber(redis.call('HGET', scope.forgettings, key) or 0)
end

return ScopeCalls.once(function()
  local superseded = tonumber(args.epoch) < tonumber(redis.call('HGET', scope.fences, args.handle) or 0)
  local taken = args.handle == '' and scope.standing or scope.ids
  local forgettings = times_forgotten('') + times_forgotten(args.key)
  local forgotten = tonumber(redis.call('HGET', scope.promotions, args.promotion) or forgettings) < forgettings
  if not superseded and not forgotten and redis.call('SISMEMBER', taken, args.id) == 0 then
    for part = 1, args.parts - 1 do
      if redis.call('HEXISTS', scope.bodies, args.body .. ':' .. part) == 0 then return 0 end
    end
    local number = number_with_same_value() or store()
    redis.call('SADD', taken, args.id)
    redis.call('ZADD', scope.vouchers, 0, table.concat({number, args.id, args.handle, args.epoch}, ' '))
    if args.handle ~= '' then
      redis.call('HSET', scope.promotions, args.promotion, forgettings)
      redis.call('ZADD', scope.origins, 0, table.concat({args.handle, args.epoch, number, args.id}, ' '))
    end
  end

  -- Parts written for a record that was not stored.
  if redis.call('HEXISTS', scope.bodies, args.body .. ':0') == 0 then
    for part = 1, args.parts - 1 do redis.call('HDEL', scope.bodies, args.body .. ':' .. part) end
  end
  return 1
end)
