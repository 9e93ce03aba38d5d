#!lua flags=allow-oom
-- Charges what was really used in place of a reservation. The tokens are gone even if the attempt lost its step.
-- args: tasks, step, key, tokens, final (without it, a later call may charge another amount). Events: spend.settled
return Calls.write(function(task, step)
  local name = Journal.name(step, 'reservation', args.key)
  local reservation = Journal.get(task, args.step, name)
  if not reservation then return end
  task.state.spent = task.state.spent + args.tokens - reservation.tokens
  reservation.tokens = args.tokens
  if args.final then Journal.remove(task, args.step, name) else Journal.put(task, args.step, name, reservation) end
  Events.emit(task, 'spend.settled', 'step', args.step, 'tokens', args.tokens, 'spent', task.state.spent)
end)
