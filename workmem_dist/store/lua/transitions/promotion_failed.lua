#!lua flags=allow-oom
-- args: tasks, epoch, trouble. Events: task.promotion_failed
return Promotion.note(function(task)
  if task.state.trouble ~= args.trouble then Events.emit_detailed(task, 'task.promotion_failed', args.trouble) end
  task.state.trouble, task.state.chore_holder = args.trouble, nil
end)
