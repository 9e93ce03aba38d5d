-- Stores and indexes a record, as `record_arguments` in store/long_term/rows.py gives it.
--include long_term_scope
local function store_record(number, record, first_part)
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
