#!lua
-- args: tasks, step. Events: step.skipped
return Calls.steer(function(task, step)
  if step.status == 'succeeded' or step.status == 'skipped' then
    return refuse('conflict', "step '" .. args.step .. "' has already " .. (step.status == 'skipped' and 'been skipped' or 'succeeded'))
  end
  Reopening.invalidate(task, args.step, step, true)
  step.skipped_for, step.error = 'operator', 'skipped by an operator'
  Steps.finish(task, args.step, step, 'skipped')
end)
