-- A constraint is {text, met}. It keeps its place when its state changes.
function Constraints.write(task, constraint)
  local stored = call('HGET', task.key.constraints, constraint.text)
  local place = stored and stored:match('^%d+') or Tasks.tick(task)
  call('HSET', task.key.constraints, constraint.text, place .. (constraint.met and ' met' or ' open'))
  budget = budget - 1
end
