#!lua flags=allow-oom
-- Lets a task that is kept open end once its steps have.
-- args: tasks. Events: task.closed
return Calls.control(function(task)
  if task.state.keep_open then Events.emit(task, 'task.closed') end
  task.state.keep_open = nil
end)
