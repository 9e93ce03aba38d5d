#!lua
-- args: tasks, step, note. Events: step.sent_back, step.blocked, task.reopened
return Calls.steer(function(task)
  local objection = Reopening.objection(task, args.step)
  if objection then return refuse('conflict', objection) end
  Reopening.send_back(task, args)
end)
