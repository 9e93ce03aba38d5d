#!lua flags=allow-oom
-- Ends a partition's migration: moves its monitor stream, and leaves guards where older processes read.
-- KEYS: the new monitor stream, the old one, the other keys that become guards, and those that go.
-- ARGV[1]: JSON {guard, guards (how many), keys (how many)}
local args = cjson.decode(ARGV[1])
if redis.call('TYPE', KEYS[2]).ok == 'stream' then redis.call('RENAME', KEYS[2], KEYS[1]) end
redis.call('UNLINK', unpack(KEYS, 2, args.keys))
for place = 2, args.guards + 1 do redis.call('SET', KEYS[place], args.guard) end
return 1
