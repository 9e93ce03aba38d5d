-- KEYS holds one group for each handle in args.tasks.

-- The task's keys, without its state.
function Declared.task(index)
  local offset, handle = KEYS_BEFORE_TASKS + (index - 1) * $TASK_KEY_COUNT, args.tasks[index]
  return {key = $TASK_KEYS, offset = offset, handle = handle, id = handle:match('^(.*):'),
    steps = {}, changed_steps = {}, new_jobs = {}, served = {}}
end

function Declared.keys(task)
  return unpack(KEYS, task.offset + 1, task.offset + $TASK_KEY_COUNT)
end
