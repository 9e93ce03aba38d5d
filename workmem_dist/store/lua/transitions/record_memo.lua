#!lua
-- Takes the memos in `dropped` out of the journal, and puts in the one with `key`, if given.
-- args: tasks, step, token, dropped, key, value, reads. Returns: {overtaken}
return Calls.write(function(task, step)
  for _, key in ipairs(args.dropped or NONE) do Journal.remove(task, args.step, Journal.name(step, 'memo', key)) end
  if not args.key then return end
  -- Like a note, it lasts until a correction of something that it rests on.
  Reads.pin(task, args.step, step, args.reads, 'note')
  local name = Journal.name(step, 'memo', args.key)
  Journal.remove(task, args.step, name)
  Journal.put(task, args.step, name, {value = args.value})
  -- It got further, so what killed its workers was not the step. The cap is for one whose keys differ in each run.
  if step.lost and (step.forgiven or 0) < $MOST_FORGIVEN then step.forgiven, step.lost = (step.forgiven or 0) + step.lost, nil end
  return {overtaken = step.overtaken}
end)
