-- Removes every trace of the one declared task. UNLINK frees large keys off the main thread.
--include task
local function erase(task)
  requeue(task, false)
  call('ZREM', partition.due, task.handle)
  call('ZREM', partition.duties, task.handle)
  if task.state.status ~= 'staging' then
    local told = {}
    for _, id in ipairs(call('ZRANGE', task.key.leases, 0, 255)) do told[read_step(task, id).holder] = true end
    for holder in pairs(told) do signal('to:' .. holder, 'check') end
    call('HDEL', partition.tasks, task.id)
    call('ZREM', partition.created, task.handle)
    announce(task, 'task.deleted')
    signal('ended', task.handle)
  end
  call('UNLINK', unpack(KEYS, PARTITION_KEY_COUNT + 1))
  task.unchanged = true
end
