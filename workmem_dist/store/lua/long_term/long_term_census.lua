#!lua flags=no-writes
-- Counts what BM25 needs to know of one scope of long-term memory.
--
-- KEYS: the scope's totals and index
-- ARGV[1]: [[lowest score, highest score], ...], one range for each term
-- Returns {records, their summed length, postings in each range...}
local totals = redis.call('HMGET', KEYS[1], 'records', 'length')
local counts = {tonumber(totals[1] or 0), tonumber(totals[2] or 0)}
for _, range in ipairs(cjson.decode(ARGV[1])) do
  counts[#counts + 1] = redis.call('ZCOUNT', KEYS[2], range[1], range[2])
end
return counts
