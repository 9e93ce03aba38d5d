-- Heartbeats. A holder is {id, lease, info}; one with info is listed in the roster.
--include base
local function beat(holder)
  call('ZADD', partition.holders, now + holder.lease, holder.id)
  if holder.info then call('HSET', partition.roster, holder.id, now .. ' ' .. holder.info) end
end

local function forget_holder(id)
  call('ZREM', partition.holders, id)
  call('HDEL', partition.roster, id)
end

local function forget_the_dead()
  for _, id in ipairs(overdue(partition.holders, 32)) do forget_holder(id) end
end

-- If no heartbeat or poll at all came for a while, Redis itself may have been away, or cut off. Then nobody's silence
-- means anything until the living have had time to be heard. `pulse` holds the last sign of life, and the end of that grace.
local SILENCE, GRACE = 1500, 1500

-- While that is so, when the silence began.
local function recent_silence()
  local pulse = call('HMGET', partition.pulse, 'at', 'grace_until', 'silent_since')
  if now - (tonumber(pulse[1]) or 0) > SILENCE then return pulse[1] or '0' end
  return now < (tonumber(pulse[2]) or 0) and pulse[3]
end

local function feel_pulse()
  local at = call('HGET', partition.pulse, 'at') or '0'
  if now - at > SILENCE then call('HSET', partition.pulse, 'grace_until', now + GRACE, 'silent_since', at) end
  call('HSET', partition.pulse, 'at', now)
end
