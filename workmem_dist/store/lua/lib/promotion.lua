-- Notes what the long-term store has done for the task, unless the task was reopened since that began (args.epoch).
function Promotion.note(change)
  return Calls.write(function(task)
    if Schedule.chore_of(task.state) == 'promote' and (task.state.epoch or 0) == args.epoch then return change(task) end
  end)
end
