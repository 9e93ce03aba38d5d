#!lua flags=allow-oom
-- Deletes a task in any state. A repeat finds nothing to do.
-- args: tasks. Events: task.deleted, in the monitor stream
--include erase
local task = load_task(1)
if task then erase(task) end
return 1
