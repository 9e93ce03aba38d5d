#!lua flags=allow-oom
-- Ends a promoting task once the long-term store has its records, or notes why it has not.
-- args: tasks, records (how many), or trouble. Events: task.promoted, task.succeeded, task.promotion_failed
--include receipts
--include cascade
return write_to_task(function(task)
  if task.state.status ~= 'promoting' then return end
  if not args.trouble then
    emit(task, 'task.promoted', 'records', args.records)
    return end_task(task, 'succeeded')
  end
  if task.state.trouble ~= args.trouble then emit_detailed(task, 'task.promotion_failed', args.trouble) end
  task.state.trouble, task.state.tender = args.trouble, nil
end)
