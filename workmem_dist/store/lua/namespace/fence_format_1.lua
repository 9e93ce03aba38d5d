#!lua flags=allow-oom
-- Shuts processes of format 1 out of a partition, unless one of its workers or coordinators lives.
-- Each of their writes starts at one of three keys, and fails before it changes anything if that holds a string.
-- KEYS: holders, receipts and pulse of format 1, and then keys that go with them.
-- ARGV[1]: JSON {guard}; without a guard, it only looks.
-- Returns the live holders.
local guard, clock = cjson.decode(ARGV[1]).guard, redis.call('TIME')
if redis.call('TYPE', KEYS[1]).ok == 'string' then return {} end
local live = redis.call('ZRANGE', KEYS[1], clock[1] * 1000 + math.floor(clock[2] / 1000) + 1, '+inf', 'BYSCORE', 'LIMIT', 0, 100)
if guard and not live[1] then
  redis.call('UNLINK', unpack(KEYS))
  for place = 1, 3 do redis.call('SET', KEYS[place], guard) end
end
return live
