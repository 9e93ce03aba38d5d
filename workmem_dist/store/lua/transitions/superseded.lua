#!lua flags=allow-oom
-- The long-term store has withdrawn what the task promoted before it was reopened.
-- args: tasks, epoch. Returns: {pending}
return Promotion.note(function(task)
  task.state.superseding, task.state.trouble = nil, nil
  Lifecycle.free_chore(task.state)
  return {pending = Jobs.progress(task)}
end)
