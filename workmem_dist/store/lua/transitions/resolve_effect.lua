#!lua
-- An operator says that an effect gave `value`, or without one, that it did not happen.
-- args: tasks, step, key, value. Events: effect.resolved
return Calls.write(function(task, step)
  return Effects.close(task, step, 'effect.resolved')
end)
