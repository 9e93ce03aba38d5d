#!lua flags=allow-oom
-- Ends every unfinished step, and then the task.
-- args: tasks. Events: task.cancelling, step.cancelled, task.cancelled
return Calls.control(function(task)
  task.state.cancelling = true
  Events.emit(task, 'task.cancelling')
  Jobs.add(task, {kind = 'cancel', cursor = '0'})
end)
