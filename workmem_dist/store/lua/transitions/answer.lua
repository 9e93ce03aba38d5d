#!lua
-- args: tasks, step, value, who, question, and `choice` if the value can be read as a decision (see lib/approvals)
-- Events: step.answered, step.ready
return Calls.steer(function(task, step)
  local wait = step.wait
  if not (wait and wait.question) then
    return refuse('conflict', "step '" .. args.step .. "' has no open question: it is " .. step.status)
  end
  if args.question and args.question ~= wait.question then
    return refuse('conflict', "step '" .. args.step .. "' is waiting for the answer to another question")
  end
  if wait.kind == 'approval' and not args.choice then return refuse('invalid', "answer 'yes', 'again' or 'no' to this question") end
  Events.emit_detailed(task, 'step.answered', args.value, 'step', args.step, 'by', args.who or '')
  step.must_ask = nil
  if wait.kind == 'approval' then Approvals.decide(task, args.step, step, args.choice) else Waits.deliver(task, args.step, step, args.value) end
end)
