#!lua
-- Puts reads on record for an effect or a note that has more of them than one call takes.
-- args: tasks, step, token, reads, what
return Calls.write(function(task, step)
  Reads.pin(task, args.step, step, args.reads, args.what)
end)
