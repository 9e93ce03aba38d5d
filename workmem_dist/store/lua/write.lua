#!lua
-- A write through a Task, which lands at once.
-- args: tasks, and write (see lib/facts) or constraint. Returns: {version, total}.
-- Events: fact.written, task.constrained
--include receipts
--include facts
return write_to_task(function(task)
  local write = args.write
  if not write then
    write_constraint(task, args.constraint)
    return emit(task, 'task.constrained', 'step', '')
  end
  local fact, value = load_fact(task, write.key)
  if is_outdated(fact, write) then
    return refuse('outdated', "fact '" .. write.key .. "' is at version " .. fact.version .. ', not ' .. write.expect)
  end
  local fault = fault_of(fact, value, write)
  if fault then return refuse('invalid', fault) end
  if write.promote and (task.state.ended_at or task.state.status == 'promoting') then
    return refuse('conflict', "task '" .. task.id .. "' has ended, so nothing more of it can be promoted")
  end
  local written, total = write_fact(task, write, tick(task))
  return {version = written.version, total = write.op == 'increment' and total or nil}
end)
