#!lua
-- Brings a memo from before a correction into this round, with copies of its notes, unless one of its reads is void.
-- Without a key, says that there are no more to bring.
-- args: tasks, step, token, key, value, reads, notes. Returns: {applied}
return Calls.write(function(task, step)
  if not args.key then
    Steps.edit(task, args.step).carry = nil
    return
  end
  if Reads.first_void(task, step, args.reads) then return {applied = false} end
  Reads.pin(task, args.step, step, args.reads, 'note')
  for _, number in ipairs(args.notes) do
    local note = call('HGET', task.key.notes, number)
    local copy = Notes.add(task, $Index.note, args.step, note)
    if cjson.decode(note).shared then Links.add(task, $Index.shared, '', padded(copy)) end
  end
  Journal.put(task, args.step, Journal.name(step, 'memo', args.key), {value = args.value})
  return {applied = true}
end)
