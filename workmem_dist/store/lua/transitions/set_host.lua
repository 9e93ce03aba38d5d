#!lua flags=allow-oom
-- A worker that is confined to this task is in no queue of idle workers, so it is woken by name.
-- args: tasks, host
return Calls.control(function(task)
  task.state.host = args.host
end)
