#!lua
-- A reserved step starts, now that its worker runs nothing else.
-- args: tasks, step, token, lease
return Calls.write(function(task)
  local step = Steps.edit(task, args.step)
  step.reserved = nil
  Steps.start_clock(step)
  Steps.lease_until(task, args.step, step, now + args.lease)
end)
