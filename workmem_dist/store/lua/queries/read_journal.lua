#!lua flags=no-writes
-- A page of each of the eras that a step's next run replays: its round's entries, and its generation's receipts.
-- args: tasks, step, limit, after (the last member seen of each, by number), round (to read that one in place of the step's own)
return Queries.read(function(task)
  local step = cjson.decode(call('HGET', task.key.steps, args.step) or '{}')
  step.round = args.round or step.round
  local eras, pages = Journal.eras(step), {}
  for i, era in ipairs({eras.other, eras.effect}) do
    pages[i] = members(task.key.journal, join(args.step, era), args.limit, args.after[tostring(i)])
  end
  return pages
end)
