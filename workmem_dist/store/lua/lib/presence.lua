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
