#!lua flags=allow-oom
-- args: tasks, spend_limit. Events: task.resumed
return Calls.control(function(task)
  if task.state.status == 'paused' then Events.emit(task, 'task.resumed') end
  Tasks.set_status(task, 'running')
  task.state.paused_for, task.state.spend_limit = nil, args.spend_limit or task.state.spend_limit
end)
