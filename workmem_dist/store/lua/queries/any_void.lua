#!lua flags=no-writes
-- Whether the step would be redone for relying on one of these reads.
-- args: tasks, step, reads. Returns 1 or 0.
return Queries.read(function(task)
  task.state = {revised = true}
  return Reads.first_void(task, Steps.read(task, args.step), args.reads) and 1 or 0
end)
