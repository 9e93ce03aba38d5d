#!lua flags=allow-oom
-- Records a new namespace's settings. KEYS: its settings. ARGV[1]: JSON of the caller's. Returns those that hold.
for name, value in pairs(cjson.decode(ARGV[1])) do redis.call('HSETNX', KEYS[1], name, value) end
return redis.call('HGETALL', KEYS[1])
