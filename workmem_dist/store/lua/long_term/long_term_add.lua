#!lua
-- Adds one record to a scope of long-term memory, unless its id was added before, its value is unchanged
-- or its epoch is superseded.
--
-- KEYS, all of the scope:
--   totals    hash: `last` number given, count of `records`, their summed `length` in terms
--   ids       set: each ID that a task promoted. It outlives a forgotten record, so a repeat adds nothing
--   records   hash: NUMBER -> "KEY AT BODY PARTS LENGTH TERM...", which leads to all else of the record
--   bodies    hash: "BODY:PART" -> text. The caller has written parts 1 and up; part 0 publishes them
--   versions  sorted set, by member: "KEY AT NUMBER VALUE"
--   origins   sorted set, by member: "HANDLE EPOCH NUMBER ID", for each id that a task promoted
--   index     sorted set: "TERM NUMBER", scored as longterm/redis_index.py says
--   vouchers  sorted set, by member: "NUMBER ID HANDLE EPOCH", for each id that the record stands for
--             (its own, and those that brought the same value)
--   fences    hash: HANDLE -> the lowest EPOCH that may still add
--   standing  set: each ID that was added without a task, while its record lasts
--   and last, the lane's receipt, so that a late copy of this call cannot bring back a forgotten record
-- ARGV[1]: {id, key, handle, value, body: digests; epoch: 12 digits; at: 18 digits; parts; length;
--           postings: [score, term, ...]; sequence}
-- ARGV[2]: part 0 of the body
-- Returns 0, having written nothing, if a part is missing. Else 1.
--include long_term_receipt
local totals, ids, records, bodies, versions, origins, index, vouchers, fences, standing = unpack(KEYS)
local entry = cjson.decode(ARGV[1])

-- Records may arrive out of date order, so the value is compared with the next one too.
local function number_with_same_value()
  local here = '(' .. entry.key .. ' ' .. entry.at .. '~'
  local neighbours = {
    redis.call('ZREVRANGEBYLEX', versions, here, '(' .. entry.key, 'LIMIT', 0, 1),
    redis.call('ZRANGEBYLEX', versions, here, '(' .. entry.key .. '~', 'LIMIT', 0, 1),
  }
  for _, found in ipairs(neighbours) do
    local number, value = string.match(found[1] or '', '(%d+) (%x+)$')
    if value == entry.value then return number end
  end
end

local function store()
  local number = string.format('%010d', redis.call('HINCRBY', totals, 'last', 1))
  local summary, postings = {entry.key, entry.at, entry.body, entry.parts, entry.length}, entry.postings
  for place = 2, #postings, 2 do
    summary[#summary + 1] = postings[place]
    postings[place] = postings[place] .. ' ' .. number
  end
  if #postings > 0 then redis.call('ZADD', index, unpack(postings)) end
  redis.call('HSET', records, number, table.concat(summary, ' '))
  redis.call('HSET', bodies, entry.body .. ':0', ARGV[2])
  redis.call('ZADD', versions, 0, table.concat({entry.key, entry.at, number, entry.value}, ' '))
  redis.call('HINCRBY', totals, 'records', 1)
  redis.call('HINCRBY', totals, 'length', entry.length)
  return number
end

return with_receipt(function()
  local superseded = tonumber(entry.epoch) < tonumber(redis.call('HGET', fences, entry.handle) or 0)
  local taken = entry.handle == '' and standing or ids
  if not superseded and redis.call('SISMEMBER', taken, entry.id) == 0 then
    for part = 1, entry.parts - 1 do
      if redis.call('HEXISTS', bodies, entry.body .. ':' .. part) == 0 then return 0 end
    end
    local number = number_with_same_value() or store()
    redis.call('SADD', taken, entry.id)
    redis.call('ZADD', vouchers, 0, table.concat({number, entry.id, entry.handle, entry.epoch}, ' '))
    if entry.handle ~= '' then
      redis.call('ZADD', origins, 0, table.concat({entry.handle, entry.epoch, number, entry.id}, ' '))
    end
  end

  -- Parts written for a record that was not stored.
  if redis.call('HEXISTS', bodies, entry.body .. ':0') == 0 then
    for part = 1, entry.parts - 1 do redis.call('HDEL', bodies, entry.body .. ':' .. part) end
  end
  return 1
end)
