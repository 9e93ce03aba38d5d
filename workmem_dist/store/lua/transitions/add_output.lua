#!lua
-- Adds to the task's live output, and trims it by the size of its largest item.
-- args: tasks, step, token. ARGV[2] and on: the items' JSON.
return Calls.write(function(task, step)
  for i = 2, #ARGV do task.state.largest_output = math.max(task.state.largest_output or 0, #ARGV[i]) end
  local kept = math.min($OUTPUT_ITEMS, math.floor($OUTPUT_BYTES / task.state.largest_output))
  for i = 2, #ARGV do call('XADD', task.key.output, 'MAXLEN', '~', kept, '*', 'step', args.step, 'attempt', step.attempts, 'data', ARGV[i]) end
end)
