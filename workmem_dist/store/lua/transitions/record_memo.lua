#!lua
-- Puts a memo in the step's journal, and with `shared` that form of it in the task's, which has no step and no era.
-- args: tasks, step, token, key, value, reads, shared. Returns: {overtaken}
return Calls.write(function(task, step)
  if args.shared then Journal.put(task, '', args.key, {number = 0, value = args.shared, author = args.step, round = step.round}) end
  -- Like a note, it lasts until a correction of something that it rests on.
  Reads.pin(task, args.step, step, args.reads, 'note')
  local name = Journal.name(step, 'memo', args.key)
  Journal.remove(task, args.step, name)
  Journal.put(task, args.step, name, {value = args.value})
  -- It got further, so what killed its workers was not the step. The cap is for one whose keys differ in each run.
  if step.lost and (step.forgiven or 0) < $MOST_FORGIVEN then step.forgiven, step.lost = (step.forgiven or 0) + step.lost, nil end
  return {overtaken = step.overtaken}
end)
