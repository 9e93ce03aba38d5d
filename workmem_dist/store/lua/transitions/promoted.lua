#!lua flags=allow-oom
-- The long-term store has taken the task's records, so the task succeeds.
-- args: tasks, epoch, records. Events: task.promoted, task.succeeded
return Promotion.note(function(task)
  if task.state.status ~= 'promoting' then return end
  Events.emit(task, 'task.promoted', 'records', args.records)
  Lifecycle.finish(task, 'succeeded')
end)
