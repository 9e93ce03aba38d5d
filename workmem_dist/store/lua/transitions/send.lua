#!lua
-- args: tasks, name, to (a step, which need not exist yet), value. Events: message.sent, message.received, step.ready
return Calls.write(function(task)
  if Tasks.is_over(task) or task.state.cancelling then
    return refuse('conflict', "task '" .. task.id .. "' has ended, so nothing would receive the message")
  end
  if (task.state.messages or 0) >= $MAX_MESSAGES then
    return refuse('conflict', "task '" .. task.id .. "' has reached the limit of " .. $MAX_MESSAGES .. ' messages that no step has received')
  end
  Messages.send(task, args.name, args.to, args.value)
end)
