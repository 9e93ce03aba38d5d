#!lua
-- Puts reads on record for an effect that has more of them than one call takes.
-- args: tasks, step, token, reads
return Calls.write(function(task, step)
  if Reads.first_void(task, step, args.reads) then Steps.edit(task, args.step).overtaken = true end
  Reads.pin(task, args.step, args.reads)
end)
