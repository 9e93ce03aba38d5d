#!lua
-- Records a context of the task, or of the step whose token is given.
-- It may be compressed against the record numbered `base`, which ends with `base_mark` unless Redis has lost it since.
-- args: tasks, record, base, base_mark, tokens, step, token. Returns: {number}. Events: step.context
return Calls.write(function(task)
  if args.base and (call('HGET', task.key.contexts, args.base) or ''):sub(-#args.base_mark) ~= args.base_mark then
    return refuse('outdated', 'the base is lost')
  end
  local number = call('HLEN', task.key.contexts) + 1
  call('HSET', task.key.contexts, number, args.record)
  Links.add(task, $Index.context, args.step or '', padded(number))
  if args.step then Events.emit(task, 'step.context', 'step', args.step, 'tokens', args.tokens) end
  return {number = number}
end)
