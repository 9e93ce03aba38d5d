-- Erases records of one scope of long-term memory within a budget. KEYS: as in long_term_add.lua
local totals, ids, records, bodies, versions, origins, index, vouchers, fences, standing = unpack(KEYS)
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
  redis.call('HINCRBY', totals, 'records', -1)
  if length ~= '0' then redis.call('HINCRBY', totals, 'length', '-' .. length) end
  budget = budget - #postings - PART_COST * tonumber(parts)
end

local function first_voucher(number)
  return redis.call('ZRANGEBYLEX', vouchers, '(' .. number, '(' .. number .. '~', 'LIMIT', 0, 1)[1]
end
