#!lua
-- Builds a task under a handle that nobody knows, in one call or several, and publishes it with the last.
-- args: tasks, goal, settings (first call only), jobs, facts, constraints, publish
-- Returns: {existing} with the handle that already has this id and goal, or {pending} if jobs remain.
-- Events: task.created, step.ready
--include receipts
--include cascade
--include facts
--include erase
local ABANDONED_AFTER = 600 * 1000

return with_receipt(function()
  local task = load_task(1)
  local existing = call('HGET', partition.tasks, args.tasks[1]:match('^(.*):'))
  if existing then
    if task then erase(task) end
    return {existing = existing}
  end
  if not task then
    if not args.settings then return refuse('gone') end
    task = adopt(1, args.settings)
    for _, count in ipairs({'clock', 'jobs', 'failures', 'unfolded', 'fold_credit', 'notes'}) do task.state[count] = 0 end
    task.state.status, task.state.ready, task.state.turns = 'staging', {}, {}
    call('HSET', task.key.task, 'goal', args.goal)
  end
  for _, constraint in ipairs(args.constraints or {}) do write_constraint(task, constraint) end
  for _, write in ipairs(args.facts or {}) do apply_write(task, write, tick(task)) end
  for _, job in ipairs(args.jobs or {}) do
    if job.kind == 'rows' then JOBS.rows(task, job) else add_job(task, job) end
  end
  if not args.publish then
    task.state.abandoned_at = now + ABANDONED_AFTER
    return
  end
  task.state.status, task.state.created_at, task.state.abandoned_at = 'running', now, nil
  call('HSET', partition.tasks, task.id, task.handle)
  call('ZADD', partition.created, turn_now(), task.handle)
  emit(task, 'task.created', 'steps', task.state.counts.blocked or 0)
  return {pending = progress(task)}
end)
