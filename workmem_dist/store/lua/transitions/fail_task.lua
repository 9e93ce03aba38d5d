#!lua flags=allow-oom
-- Fails a task that a reader found to be damaged. Without a reason, loading it finds what is wrong.
-- args: tasks, reason. Events: task.failed
local task = Tasks.load(1)
if task and args.reason and not task.state.fault then Faults.fail(task, args.reason) end
local pending = task and not task.erased and Tasks.guard(task, Jobs.progress)
Tasks.save_all()
return cjson.encode({pending = pending or nil})
