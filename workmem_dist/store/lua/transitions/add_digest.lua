#!lua
-- Stores new digests, unless what they sum up has changed. Nothing that they cover is removed.
-- args: tasks, steps ([{step, changed}, ...]), digest (the number that covers them), index (as it was read), rows
-- Returns: {applied}. Events: task.compacted
return Calls.write(function(task)
  -- A stale digest may still list one of these steps.
  if not (Compaction.is_due(task) and Compaction.has_index(task)) or task.state.stale_digests then return end
  for _, seen in ipairs(args.steps) do
    if not call('ZSCORE', task.key.uncompacted, seen.step) or Steps.read(task, seen.step).changed ~= seen.changed then return end
  end
  for _, seen in ipairs(args.steps) do
    task.state.uncompacted = task.state.uncompacted - call('ZREM', task.key.uncompacted, seen.step)
    Steps.edit(task, seen.step).digest = args.digest
  end
  Events.emit(task, 'task.compacted', 'ref', 'digest:' .. args.digest, 'steps', #args.steps)
  return Compaction.store(task)
end)
