#!lua
-- Adds one record to a scope of long-term memory, unless its id was added before, its value is unchanged
-- or its epoch is superseded.
--
-- KEYS, all of the scope:
--   totals    hash: `last` number given, count of `records`, their summed `length` in terms
--   ids       hash: id -> NUMBER of the record that stands for it (its own, or one that had the same value)
--   records   hash: NUMBER -> "KEY AT BODY PARTS LENGTH TERM...", which leads to all else of the record
--   bodies    hash: "BODY:PART" -> text. The caller has written parts 1 and up; part 0 publishes them
--   versions  sorted set, by member: "KEY AT NUMBER VALUE"
--   origins   sorted set, by member: "HANDLE EPOCH NUMBER ID", for each id that a task promoted
--   index     sorted set: "TERM NUMBER", scored as longterm/redis_index.py says
--   vouchers  hash: NUMBER -> how many ids the record stands for
--   fences    hash: HANDLE -> the lowest EPOCH that may still add
-- ARGV[1]: {id, key, handle, value, body: digests; epoch: 12 digits; at: 18 digits; parts; length;
--           postings: [score, term, ...]}
-- ARGV[2]: part 0 of the body
-- Returns nothing.
local totals, ids, records, bodies, versions, origins, index, vouchers, fences = unpack(KEYS)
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

local superseded = tonumber(entry.epoch) < tonumber(redis.call('HGET', fences, entry.handle) or 0)
if not superseded and redis.call('HEXISTS', ids, entry.id) == 0 then
  local number = number_with_same_value() or store()
  redis.call('HSET', ids, entry.id, number)
  redis.call('HINCRBY', vouchers, number, 1)
  if entry.handle ~= '' then
    redis.call('ZADD', origins, 0, table.concat({entry.handle, entry.epoch, number, entry.id}, ' '))
  end
end

-- Parts written for a record that was not stored.
if redis.call('HEXISTS', bodies, entry.body .. ':0') == 0 then
  for part = 1, entry.parts - 1 do redis.call('HDEL', bodies, entry.body .. ':' .. part) end
end
