#!lua
-- Fences off a handle's earlier epochs in one scope of long-term memory, and withdraws some of what they added.
--
-- KEYS: as in long_term_add.lua
-- ARGV[1]: {handle: digest, epoch: 12 digits}
-- Returns 1 if there may be more to withdraw, else 0.
local totals, ids, records, bodies, versions, origins, index, vouchers, fences = unpack(KEYS)
local origin = cjson.decode(ARGV[1])
local budget = 2000  -- in postings
local PART_COST, ID_COST = 50, 20

local function erase(number)
  local key, at, body, parts, length, terms = redis.call('HGET', records, number):match('^(%S+) (%S+) (%S+) (%S+) (%S+)(.*)')
  local postings = {}
  for term in terms:gmatch('[^ ]+') do postings[#postings + 1] = term .. ' ' .. number end
  if postings[1] then redis.call('ZREM', index, unpack(postings)) end
  for part = 0, tonumber(parts) - 1 do redis.call('HDEL', bodies, body .. ':' .. part) end
  local version = '(' .. key .. ' ' .. at .. ' ' .. number
  redis.call('ZREMRANGEBYLEX', versions, version, version .. '~')
  redis.call('HDEL', records, number)
  redis.call('HDEL', vouchers, number)
  redis.call('HINCRBY', totals, 'records', -1)
  if length ~= '0' then redis.call('HINCRBY', totals, 'length', '-' .. length) end
  budget = budget - #postings - PART_COST * tonumber(parts)
end

if tonumber(origin.epoch) > tonumber(redis.call('HGET', fences, origin.handle) or 0) then
  redis.call('HSET', fences, origin.handle, origin.epoch)
end
while budget > 0 do
  local added = redis.call('ZRANGEBYLEX', origins, '(' .. origin.handle, '(' .. origin.handle .. ' ' .. origin.epoch, 'LIMIT', 0, 1)[1]
  if not added then return 0 end
  local number, id = added:match('(%d+) (%x+)$')
  redis.call('ZREM', origins, added)
  redis.call('HDEL', ids, id)
  if redis.call('HINCRBY', vouchers, number, -1) == 0 then erase(number) end
  budget = budget - ID_COST
end
return 1
