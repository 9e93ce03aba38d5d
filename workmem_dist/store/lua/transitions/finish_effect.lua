#!lua
-- The attempt says that its effect gave `value`, or without one, that it did not happen.
-- args: tasks, step, token, key, value, reads. Events: effect.recorded, effect.withdrawn
return Calls.write(function(task, step)
  local refusal = Effects.close(task, step, args.value and 'effect.recorded' or 'effect.withdrawn')
  if refusal then return refusal end
  Reads.pin(task, args.step, step, args.reads, 'effect')
end)
