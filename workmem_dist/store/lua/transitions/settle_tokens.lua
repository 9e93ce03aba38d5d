#!lua flags=allow-oom
-- Charges what was really used in place of a reservation, once. The tokens are gone even if the attempt lost its step.
-- args: tasks, step, key, tokens. Events: spend.settled
return Calls.write(function(task, step)
  local name = Journal.name(step, 'reservation', args.key)
  local reservation = Journal.get(task, args.step, name)
  if not reservation then return end
  Journal.remove(task, args.step, name)
  task.state.spent = task.state.spent + args.tokens - reservation.tokens
  Events.emit(task, 'spend.settled', 'step', args.step, 'tokens', args.tokens, 'spent', task.state.spent)
end)
