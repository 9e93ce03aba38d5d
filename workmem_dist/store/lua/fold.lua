#!lua
-- Stores digests, unless what they sum up has changed. Nothing that they cover is removed.
-- args: tasks, steps ([[id, changed], ...]), digest (the number that covers them), index (as it was read), rows
-- Returns: {folded}. Events: task.compacted
--include receipts
return write_to_task(function(task)
  if chore_of(task.state) ~= 'compact' or (call('HGET', task.key.digests, 'index') or '') ~= args.index then return end
  -- A stale digest may still list one of these steps.
  if task.state.stale_digests then return end
  for _, seen in ipairs(args.steps) do
    if not call('ZSCORE', task.key.unfolded, seen[1]) or read_step(task, seen[1]).changed ~= seen[2] then return end
  end
  for _, seen in ipairs(args.steps) do
    task.state.unfolded = task.state.unfolded - call('ZREM', task.key.unfolded, seen[1])
    edit_step(task, seen[1]).digest = args.digest
  end
  call('HSET', task.key.digests, unpack(args.rows))
  if not chore_of(task.state) then task.state.chore_at, task.state.tender = nil, nil end
  emit(task, 'task.compacted', 'ref', 'digest:' .. args.digest, 'steps', #args.steps)
  return {folded = true}
end)
