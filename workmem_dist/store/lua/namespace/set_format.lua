#!lua flags=allow-oom
-- KEYS: the namespace's settings. ARGV[1]: JSON {from, to}. A repeat, or a slower process, changes nothing.
local args = cjson.decode(ARGV[1])
if redis.call('HGET', KEYS[1], 'format') == args.from then redis.call('HSET', KEYS[1], 'format', args.to) end
return 1
