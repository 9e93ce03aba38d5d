-- A step has at most one timer: the end of a ready step's backoff, or the deadline of a waiting step's wait.
function Timers.set(task, id, step, delay)
  step.timer_at = now + delay
  call('ZADD', task.key.timers, step.timer_at, id)
  task.state.timer_at = sooner(task.state.timer_at, step.timer_at)
end

function Timers.clear(task, id, step)
  call('ZREM', task.key.timers, id)
  step.timer_at = nil
end

function Timers.fire(task)
  for _, id in ipairs(Deadlines.passed(task.key.timers, math.ceil(budget))) do
    local step = Steps.edit(task, id)
    if step.status == 'waiting' then
      Waits.deliver(task, id, step)
    else
      Steps.dequeue(task, id, step)
      Steps.offer(task, id, step)
    end
    budget = budget - 1
  end
  task.state.timer_at = Deadlines.earliest(task.key.timers)
end
