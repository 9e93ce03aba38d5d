#!lua
-- Records a context of the task, or of the step whose token is given.
-- args: tasks, record, tokens, step, token. Returns: {number}. Events: step.context
--include receipts
return write_to_task(function(task)
  local number = call('HLEN', task.key.contexts) + 1
  call('HSET', task.key.contexts, number, args.record)
  link(task, string.format('context\t%s\t%012d', args.step or '', number))
  if args.step then emit(task, 'step.context', 'step', args.step, 'tokens', args.tokens) end
  task.unchanged = true
  return {number = number}
end)
