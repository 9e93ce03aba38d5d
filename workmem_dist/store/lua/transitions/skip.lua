#!lua
-- args: tasks, step. Events: step.skipped
return Calls.steer(function(task, step)
  if step.status == 'succeeded' or step.status == 'skipped' then
    return refuse('conflict', "step '" .. args.step .. "' has already " .. (step.status == 'skipped' and 'been skipped' or 'succeeded'))
  end
  Reopening.skip(task, args.step, step, 'operator', 'skipped by an operator')
end)
