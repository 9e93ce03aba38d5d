#!lua
-- Adds a note to the task, or to the step whose token is given.
-- args: tasks, note, kind, shared, step, token, reads. Returns: {number}. Events: note.added
return Calls.write(function(task, step)
  if args.reads then Reads.pin(task, args.step, step, args.reads, 'note') end
  local number = Notes.add(task, $Index.note, args.step or '', args.note)
  if args.shared then Links.add(task, $Index.shared, '', padded(number)) end
  Events.emit(task, 'note.added', 'step', args.step or '', 'ref', 'note:' .. number, 'kind', args.kind)
  return {number = number}
end)
