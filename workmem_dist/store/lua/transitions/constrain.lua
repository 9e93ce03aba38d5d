#!lua
-- args: tasks, constraint. Events: task.constrained
return Calls.write(function(task)
  Constraints.write(task, args.constraint)
  Events.emit(task, 'task.constrained', 'step', '')
end)
