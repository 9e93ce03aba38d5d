#!lua flags=allow-oom
-- Gives the task's chore to this coordinator, unless another live one has it.
-- args: tasks, coordinator. Returns: {chore}
return Calls.due(function(task)
  local state = task.state
  local chore = Schedule.chore_of(state)
  if not chore or (state.chore_at or 0) > now then return end
  state.chore_at = now + $CHORE_RECHECK
  if state.chore_holder and state.chore_holder ~= args.coordinator and Holders.alive_until(state.chore_holder) then return end
  state.chore_holder = args.coordinator
  return {chore = chore}
end)
