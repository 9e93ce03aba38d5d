#!lua flags=no-writes
-- Several reads of one task, as of one moment.
-- args: reads, each [command, place of its key in KEYS, ...]. Returns their replies, or nil if the task is gone.
if redis.call('EXISTS', KEYS[1]) == 0 then return false end
local replies = {}
for i, read in ipairs(cjson.decode(ARGV[1])) do replies[i] = redis.call(read[1], KEYS[read[2]], unpack(read, 3)) end
return replies
