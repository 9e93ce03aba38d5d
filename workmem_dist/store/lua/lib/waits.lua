-- The one way to wait. A step waits for an entry of its journal: {kind, key, question, timeout, default}.
-- Whoever has the value delivers it, before or after the step parks. At the deadline, the default is delivered.
local function name_of(step, wait)
  return Journal.name(step, wait.kind, wait.key)
end

function Waits.park(task, id, step, wait)
  if wait.key and Journal.get(task, id, name_of(step, wait)) then return Steps.hand_back(task, id, step, 'step.released') end
  step.wait = wait
  Steps.set_status(task, step, 'waiting')
  if wait.timeout then Timers.set(task, id, step, wait.timeout) end
  Events.emit_detailed(task, 'step.waiting', wait.question or 'null', 'step', id)
end

function Waits.deliver(task, id, step, value)
  Journal.put(task, id, name_of(step, step.wait), {value = value or 'null', question = step.wait.question})
  Steps.dequeue(task, id, step)
  Steps.make_ready(task, id, step)
end
