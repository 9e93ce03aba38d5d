#!lua
-- Replaces a stale digest and those above it, unless what they sum up has changed again.
-- args: tasks, steps ([[id, changed], ...], those that stay), digest (the stale one), index (as it was read), rows
-- Returns: {refolded}
--include receipts
return write_to_task(function(task)
  if chore_of(task.state) ~= 'compact' or call('HGET', task.key.digests, 'index') ~= args.index then return end
  for _, seen in ipairs(args.steps) do
    local step = read_step(task, seen[1])
    if not step or step.digest ~= args.digest or step.changed ~= seen[2] then return end
  end
  if not unlink(task, string.format('stale\t%012d', args.digest)) then return end
  tally(task.state, 'stale_digests', -1)
  call('HSET', task.key.digests, unpack(args.rows))
  if not chore_of(task.state) then task.state.chore_at, task.state.tender = nil, nil end
  return {refolded = true}
end)
