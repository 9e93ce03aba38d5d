#!lua flags=allow-oom
-- Tells a step that its turn at a limit has come, also if the attempt that asked is yet to park.
-- Without a wait, it only refuses if that attempt is over.
-- args: tasks, step, attempt, wait. Returns: {applied}, whether the step can come. Events: step.ready
return Calls.write(function(task, step)
  local is_running = step.status == 'running' and step.attempts == args.attempt
  if not args.wait then return is_running and {applied = true} or refuse('conflict', 'the attempt is over') end
  if Waits.is_for(step, args.wait.kind, args.wait.key) then
    Waits.deliver(task, args.step, Steps.edit(task, args.step), 'null')
    Schedule.hurry(task, step.role)  -- Its permit is idle until it runs.
  elseif is_running then
    Waits.record(task, args.step, step, args.wait, Journal.get(task, args.step, Journal.name(step, args.wait.kind, args.wait.key)) or {value = 'null'})
  end
  if Steps.ENDED[step.status] then return refuse('conflict', 'the step has ended') end
  return {applied = task.state.status == 'running' and (step.status == 'ready' or step.status == 'running')}
end)
