#!lua
-- Adds a turn to a conversation, once for each id, and drops the oldest past its length.
-- KEYS: turns, ids, settings. ARGV[1]: JSON {id, turn, turns, idle}; without the last two, the session's own hold.
-- Unlike a task's, these keys do expire.
local args, call = cjson.decode(ARGV[1]), redis.call
local IDS_KEPT = 1000
if call('ZSCORE', KEYS[2], args.id) then return 0 end
local stored = call('HMGET', KEYS[3], 'turns', 'idle')
local turns, idle = args.turns or stored[1] or args.default_turns, args.idle or stored[2] or args.default_idle
local clock = call('TIME')
local number = call('HINCRBY', KEYS[3], 'count', 1)
call('HSET', KEYS[3], 'turns', turns, 'idle', idle)
call('RPUSH', KEYS[1], number .. ' ' .. (clock[1] * 1000 + math.floor(clock[2] / 1000)) .. ' ' .. args.turn)
call('LTRIM', KEYS[1], -tonumber(turns), -1)
call('ZADD', KEYS[2], number, args.id)
call('ZREMRANGEBYRANK', KEYS[2], 0, -IDS_KEPT - 1)
for _, key in ipairs(KEYS) do call('PEXPIRE', key, idle) end
return 1
