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
local SILENCE, GRACE, GRACES_IN_A_ROW = 1500, 1500, 3

local function is_recovering()
  local pulse = call('HMGET', partition.pulse, 'at', 'grace_until')
  return now - (tonumber(pulse[1]) or 0) > SILENCE or now < (tonumber(pulse[2]) or 0)
end

-- A pulse that is merely slow must not chain one grace to the next for ever, so silences in a row are counted.
local function feel_pulse()
  local pulse = call('HMGET', partition.pulse, 'at', 'silences')
  local quiet_for = now - (tonumber(pulse[1]) or 0)
  local silences = quiet_for > SILENCE and (tonumber(pulse[2]) or 0) + 1 or 0
  if quiet_for > 4 * SILENCE then silences = 1 end
  if silences > 0 and silences <= GRACES_IN_A_ROW then call('HSET', partition.pulse, 'grace_until', now + GRACE) end
  call('HSET', partition.pulse, 'at', now, 'silences', silences)
end
