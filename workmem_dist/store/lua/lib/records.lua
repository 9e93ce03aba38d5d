-- The records of one scope of long-term memory. `record_arguments` in store/long_term/rows.py gives one to store.
function Records.store(number, record, first_part)
  local summary, postings = {record.key, record.at, record.body, record.parts, record.length}, record.postings
  for place = 2, #postings, 2 do
    summary[#summary + 1] = postings[place]
    postings[place] = postings[place] .. ' ' .. number
  end
  if #postings > 0 then redis.call('ZADD', scope.index, unpack(postings)) end
  redis.call('HSET', scope.records, number, table.concat(summary, ' '))
  redis.call('HSET', scope.bodies, record.body .. ':0', first_part)
  redis.call('ZADD', scope.versions, 0, table.concat({record.key, record.at, number, record.value}, ' '))
  redis.call('HINCRBY', scope.totals, 'records', 1)
  redis.call('HINCRBY', scope.totals, 'length', record.length)
end

function Records.erase(number)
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

function Records.first_voucher(number)
  return redis.call('ZRANGEBYLEX', scope.vouchers, '(' .. number, '(' .. number .. '~', 'LIMIT', 0, 1)[1]
end
