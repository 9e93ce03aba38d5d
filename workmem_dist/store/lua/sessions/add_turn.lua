#!lua
-- Adds a turn to a conversation, once for each id, and drops the oldest past its length.
-- KEYS: turns, ids, settings, fences. ARGV[1]: JSON {id, turn, turns, idle}; without the last two, the session's own hold.
-- A scope's turn has `user`, its field in settings. A task's conclusions also have origin, epoch and forgotten_at.
-- Unlike a task's, these keys do expire.
local args, call = cjson.decode(ARGV[1]), redis.call
local IDS_KEPT = 1000
if call('ZSCORE', KEYS[2], args.id) then return 'added' end
if args.origin then
  if tonumber(call('HGET', KEYS[4], args.origin) or 0) > args.epoch then return 'withdrawn' end
  if tonumber(call('HGET', KEYS[3], args.user) or 0) ~= args.forgotten_at then return 'outdated' end
end
if args.user then call('HSETNX', KEYS[3], args.user, 0) end
call('HSETNX', KEYS[3], 'life', args.id)  -- tells this session from a later one of the same id
local stored = call('HMGET', KEYS[3], 'turns', 'idle')
local turns, idle = args.turns or stored[1] or args.default_turns, args.idle or stored[2] or args.default_idle
local clock = call('TIME')
local number = call('HINCRBY', KEYS[3], 'count', 1)
call('HSET', KEYS[3], 'turns', turns, 'idle', idle)
call('RPUSH', KEYS[1], number .. ' ' .. (clock[1] * 1000 + math.floor(clock[2] / 1000)) .. ' ' .. args.turn)
call('LTRIM', KEYS[1], -tonumber(turns), -1)
call('ZADD', KEYS[2], number, args.id)
call('ZREMRANGEBYRANK', KEYS[2], 0, -IDS_KEPT - 1)
for place = 1, 3 do call('PEXPIRE', KEYS[place], idle) end
return 'added'
