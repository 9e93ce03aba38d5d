#!lua
-- Reserves tokens against the task's limit, or settles a reservation. One that does not fit pauses the task.
-- args: tasks, step, token, tokens, reserved (to settle). Returns: {granted}.
-- Events: spend.reserved, spend.settled, task.paused
--include receipts
return write_to_task(function(task)
  local state = task.state
  local spent = (state.spent or 0) + args.tokens - (args.reserved or 0)
  if not args.reserved and state.spend_limit and spent > state.spend_limit then
    state.paused_for = string.format("the spend limit is reached: %.0f of %.0f tokens are spent, and step '%s' needs %.0f",
      state.spent or 0, state.spend_limit, args.step, args.tokens)
    if state.status == 'running' then emit(task, 'task.paused', 'reason', 'spend_limit') end
    state.status = 'paused'
    return {granted = false}
  end
  state.spent = spent
  emit(task, args.reserved and 'spend.settled' or 'spend.reserved', 'step', args.step, 'tokens', args.tokens, 'spent', spent)
  return {granted = true}
end)
