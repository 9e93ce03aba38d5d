#!lua
-- Puts the right value in `slot`. The wrong one stood from slot `since`.
-- args: tasks, write, slot, since. Events: fact.written, task.reopened, step.blocked
return Calls.steer(function(task)
  local fact = Revisions.revise(task, args.write.key, args.slot, args.write, {from = args.since})
  if fact and fact.promote then Lifecycle.reopen(task) end
end)
