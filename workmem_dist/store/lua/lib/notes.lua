-- Returns the note's number. Its link also holds the time, as a number can come twice if Redis loses recent writes.
function Notes.add(task, index, owner, note)
  task.state.notes = task.state.notes + 1
  call('HSET', task.key.notes, task.state.notes, note)
  Links.add(task, index, owner, padded(task.state.notes), now)
  return task.state.notes
end
