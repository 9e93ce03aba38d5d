#!lua
-- Replaces a stale digest and those above it, unless what they sum up has changed again.
-- args: tasks, steps ([{step, changed}, ...], those that stay), digest (the stale one), index (as it was read), rows
-- Returns: {applied}
return Calls.write(function(task)
  if not (Compaction.is_due(task) and Compaction.has_index(task)) then return end
  for _, seen in ipairs(args.steps) do
    local step = Steps.read(task, seen.step)
    if not step or step.digest ~= args.digest or step.changed ~= seen.changed then return end
  end
  if not Links.remove(task, $Index.stale, padded(args.digest)) then return end
  tally(task.state, 'stale_digests', -1)
  return Compaction.store(task)
end)
