#!lua flags=allow-oom
-- Deletes a task in any state. A repeat finds nothing to do.
-- args: tasks, and from erasure the scope. Events: task.deleted, in the monitor stream
local task = Tasks.load(1)
if task then Lifecycle.erase(task) end
return '{}'
