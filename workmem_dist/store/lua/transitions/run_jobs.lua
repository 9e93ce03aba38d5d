#!lua flags=allow-oom
-- Works off a batch of the task's jobs, and fires its timers.
-- args: tasks. Returns: {pending}. Events: those of the jobs
return Calls.due(function(task)
  return {pending = Jobs.progress(task)}
end)
