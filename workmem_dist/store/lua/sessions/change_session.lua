#!lua flags=allow-oom
-- Every change to a session but a new turn. Each action is safe to repeat.
-- KEYS: turns, ids, settings, fences. ARGV[1]: JSON {action, user (the scope's field in settings), ...}
local args, call = cjson.decode(ARGV[1]), redis.call
local turns, ids, settings, fences = unpack(KEYS)
local FENCE_LIFE = 3600000
local ACTIONS = {}

function ACTIONS.enrol()
  call('HSETNX', settings, args.user, 0)
  call('PEXPIRE', settings, args.idle, 'NX')
end

function ACTIONS.forgot()
  local last = tonumber(call('HGET', settings, args.user))
  if last and last < args.at then call('HSET', settings, args.user, string.format('%.0f', args.at)) end
end

function ACTIONS.fence()
  if tonumber(call('HGET', fences, args.origin) or 0) >= args.epoch then return end
  call('HSET', fences, args.origin, args.epoch)
  call('PEXPIRE', fences, FENCE_LIFE)
end

-- ARGV[2] is the row, and ARGV[3] what takes its place, if anything.
function ACTIONS.replace()
  local place = call('LPOS', turns, ARGV[2])
  if not place then return end
  if ARGV[3] == '' then call('LREM', turns, 1, ARGV[2]) else call('LSET', turns, place, ARGV[3]) end
  call('HINCRBY', settings, 'edits', 1)  -- tells those who keep an index to read it all again
end

function ACTIONS.delete()
  if (call('HGET', settings, 'life') or '') == args.life then call('UNLINK', turns, ids, settings) end
end

function ACTIONS.leave()
  if call('HDEL', settings, args.user) == 0 then return 0 end
  for _, field in ipairs(call('HKEYS', settings)) do
    if field:find('^scope:') then return 1 end
  end
  call('UNLINK', turns, ids, settings)
  for _, epoch in ipairs(call('HVALS', fences)) do
    if tonumber(epoch) == $LAST_EPOCH then return 1 end  -- An erased task may still be promoting.
  end
  call('UNLINK', fences)
  return 1
end

return ACTIONS[args.action]() or 0
