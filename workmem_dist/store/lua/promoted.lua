#!lua flags=allow-oom
-- Notes what the long-term store has done for the task, unless the task was reopened since that began.
-- args: tasks, epoch, and records (how many it took), superseded or trouble
-- Events: task.promoted, task.succeeded, task.promotion_failed
--include receipts
--include cascade
return write_to_task(function(task)
  local state = task.state
  if chore_of(state) ~= 'promote' or (state.epoch or 0) ~= args.epoch then return end
  if args.trouble then
    if state.trouble ~= args.trouble then emit_detailed(task, 'task.promotion_failed', args.trouble) end
    state.trouble, state.tender = args.trouble, nil
  elseif args.superseded then
    state.superseding, state.trouble, state.chore_at, state.tender = nil, nil, nil, nil
    return {pending = progress(task)}
  elseif state.status == 'promoting' then
    emit(task, 'task.promoted', 'records', args.records)
    end_task(task, 'succeeded')
  end
end)
