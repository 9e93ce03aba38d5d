#!lua
-- Adds a note to the task, or to the step whose token is given.
-- args: tasks, note, kind, step, token. Returns: {number}. Events: note.added
--include receipts
return write_to_task(function(task)
  local number, step = task.state.notes + 1, args.step or ''
  task.state.notes = number
  call('HSET', task.key.notes, number, args.note)
  link(task, string.format('note\t%s\t%012d', step, number))
  emit(task, 'note.added', 'step', step, 'ref', 'note:' .. number, 'kind', args.kind)
  return {number = number}
end)
