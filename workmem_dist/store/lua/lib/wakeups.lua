-- Tells workers and coordinators that there is work. Signals are hints: whoever waits also looks again on a timer.
local wanted = {}

-- Returns whether anyone heard. An ACL that forbids the channel only slows things down.
function Wakeups.signal(channel, message)
  return redis.pcall('PUBLISH', partition.tasks:match('^[^{]*') .. channel, message) ~= 0
end

function Wakeups.notify(holder, message)
  return Wakeups.signal($Channel.holder .. holder, message)
end

-- A role's claimer has free slots and is about to call. Leaving new work to it makes fewer and fuller calls.
function Wakeups.other_claimer(role)
  local since, holder = (call('HGET', partition.liveness, $Liveness.claimer .. '\t' .. role) or ''):match('^(%d+) (.*)$')
  return holder and holder ~= args.holder and math.abs(now - since) < $CLAIMER_DELAY and holder
end

function Wakeups.set_claimer(role, holder)
  local field = $Liveness.claimer .. '\t' .. role
  if not holder then return call('HDEL', partition.liveness, field) end
  call('HSET', partition.liveness, field, string.format('%.0f %s', now, holder))
end

-- Rouses one idle worker. On a cluster PUBLISH counts only local listeners, so silence proves nothing there.
local function wake(role, handle)
  local claimer = Wakeups.other_claimer(role)
  if claimer and Wakeups.notify(claimer, handle) then return end
  for _ = 1, 16 do
    local holder = members(partition.idle, role, '1')[1]
    if not holder then return end
    call('ZREM', partition.idle, role .. '\t' .. holder)
    if Wakeups.notify(holder, handle) or args.clustered then return Wakeups.set_claimer(role, holder) end
  end
end

function Wakeups.request(role, handle)
  wanted[role] = handle
end

function Wakeups.send()
  for role, handle in pairs(wanted) do wake(role, handle) end
  wanted = {}
end
