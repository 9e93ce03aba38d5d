-- Erases records of one scope of long-term memory within a budget.
--include long_term_scope
local budget = 2000  -- in postings
local PART_COST, ID_COST = 50, 20

local function erase(number)
  local key, at, body, parts, length, terms = redis.call('HGET', scope.records, number):match('^(%S+) (%S+) (%S+) (%S+) (%S+)(.*)')
  local postings = {}
  for term in terms:gmatch('[^ ]+') do postings[#postings + 1] = term .. ' ' .. number end
  if postings[1] then redis.call('ZREM', scope.index, unpack(postings)) end
  for part = 0, tonumber(parts) - 1 do redis.call('HDEL', scope.bodies, body .. ':' .. part) end
  local version = '(' .. key .. ' ' .. at .. ' ' .. number
  redis.call('ZREMRANGEBYLEX', scope.versions, version, version .. '~')
  redis.call('HDEL', scope.records, number)
  redis.call('HINCRBY', scope.totals, 'records', -1)
  if length ~= '0' then redis.call('HINCRBY', scope.totals, 'length', '-' .. length) end
  budget = budget - #postings - PART_COST * tonumber(parts)
end

local function first_voucher(number)
  return redis.call('ZRANGEBYLEX', scope.vouchers, '(' .. number, '(' .. number .. '~', 'LIMIT', 0, 1)[1]
end
