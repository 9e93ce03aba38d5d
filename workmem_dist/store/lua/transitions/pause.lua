#!lua flags=allow-oom
-- args: tasks. Events: task.paused
return Calls.control(function(task)
  if task.state.status == 'running' then Events.emit(task, 'task.paused', 'reason', 'operator') end
  Tasks.set_status(task, 'paused')
end)
