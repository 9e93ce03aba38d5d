#!lua flags=no-writes
-- Counts what BM25 needs to know of one scope of long-term memory.
-- args: ranges ([lowest score, highest score] for each term)
-- Returns {records, their summed length, postings in each range...}
local counted = redis.call('HMGET', scope.totals, 'records', 'length')
local counts = {tonumber(counted[1] or 0), tonumber(counted[2] or 0)}
for _, range in ipairs(args.ranges) do
  counts[#counts + 1] = redis.call('ZCOUNT', scope.index, range[1], range[2])
end
return counts
