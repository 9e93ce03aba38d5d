-- Heartbeats. A holder is {id, lease, info}; one with info is listed in the roster.
function Holders.beat(holder)
  call('ZADD', partition.heartbeats, now + holder.lease, holder.id)
  if holder.info then call('HSET', partition.roster, holder.id, now .. ' ' .. holder.info) end
end

function Holders.alive_until(id)
  local deadline = tonumber(call('ZSCORE', partition.heartbeats, id))
  return deadline and deadline > now and deadline or nil
end

function Holders.forget(id)
  call('ZREM', partition.heartbeats, id)
  call('HDEL', partition.roster, id)
end

function Holders.forget_the_dead()
  for _, id in ipairs(Deadlines.passed(partition.heartbeats, 32)) do Holders.forget(id) end
end

-- If no heartbeat or poll at all came for a while, Redis itself may have been away, or cut off. Then nobody's silence
-- means anything until the living have had time to be heard. While that is so, this gives when the silence began.
function Holders.recent_silence()
  local pulse = call('HMGET', partition.liveness, $Liveness.at, $Liveness.grace_until, $Liveness.silent_since)
  if now - (tonumber(pulse[1]) or 0) > $SILENCE then return pulse[1] or '0' end
  return now < (tonumber(pulse[2]) or 0) and pulse[3]
end

function Holders.feel_pulse()
  local at = call('HGET', partition.liveness, $Liveness.at) or '0'
  if now - at > $SILENCE then call('HSET', partition.liveness, $Liveness.grace_until, now + $GRACE, $Liveness.silent_since, at) end
  call('HSET', partition.liveness, $Liveness.at, now)
end
