#!lua flags=allow-oom
-- Deletes a task whose retention is over, or that its creator left half built.
-- args: tasks. Events: task.deleted, in the monitor stream
return Calls.due(function(task)
  if (Schedule.expiry_of(task.state) or now + 1) <= now then Lifecycle.erase(task) end
end)
