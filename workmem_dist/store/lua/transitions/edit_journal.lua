#!lua
-- Takes the entries in `dropped` out of the journal, and puts in the one with `key`, if given. All are of one kind.
-- args: tasks, step, token, kind, dropped, key, value
return Calls.write(function(task, step)
  for _, key in ipairs(args.dropped or {args.key}) do Journal.remove(task, args.step, Journal.name(step, args.kind, key)) end
  if args.key then Journal.put(task, args.step, Journal.name(step, args.kind, args.key), {value = args.value}) end
end)
