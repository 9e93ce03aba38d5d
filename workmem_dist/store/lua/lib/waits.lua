-- The one way to wait. A step waits for an entry of its journal: {kind, key, name, question, timeout}.
-- Whoever has the value delivers it, before or after the step parks. At the deadline the entry ends `empty`.
local function name_of(step, wait)
  return Journal.name(step, wait.kind, wait.key)
end

-- The entry so far, which takes a message if one has come.
function Waits.entry(task, id, step, wait)
  local entry = Journal.get(task, id, name_of(step, wait)) or {}
  if entry.glance then entry = {number = entry.number} end
  if not entry.value and wait.kind == 'message' then
    entry.value = Messages.take(task, id, step, wait.name)
    if entry.value then Waits.record(task, id, step, wait, entry) end
  end
  return entry
end

function Waits.record(task, id, step, wait, entry)
  Journal.put(task, id, name_of(step, wait), entry)
end

function Waits.park(task, id, step, wait)
  local entry = wait.key and Waits.entry(task, id, step, wait) or NONE
  if entry.value then return Steps.hand_back(task, id, step, 'step.released') end
  step.wait = wait
  Steps.set_status(task, step, 'waiting')
  if wait.timeout then Timers.set(task, id, step, entry.deadline and math.max(entry.deadline - now, 0) or wait.timeout) end
  if not wait.question then
    task.state.waits = task.state.waits or {}
    tally(task.state.waits, wait.kind, 1)
  end
  if wait.kind == 'message' then
    wait.ticket = padded(Tasks.tick(task))
    Links.add(task, $Index.receiver, wait.name, wait.ticket, id)
  end
  Events.emit_detailed(task, 'step.waiting', wait.question or 'null', 'step', id, 'for', wait.kind, 'name', wait.name or '')
end

-- Undoes `park`, but for the timer and the status.
function Waits.leave(task, id, step)
  local wait = step.wait
  step.wait = nil
  if not wait.question then tally(task.state.waits, wait.kind, -1) end
  if wait.ticket then Links.remove(task, $Index.receiver, wait.name, wait.ticket, id) end
end

function Waits.is_for(step, kind, key)
  return step.wait and step.wait.kind == kind and step.wait.key == key
end

function Waits.wake(task, id, step)
  Steps.dequeue(task, id, step)
  Steps.make_ready(task, id, step)
end

-- Without a value, the deadline has passed.
function Waits.deliver(task, id, step, value)
  local wait = step.wait
  local entry = Journal.get(task, id, name_of(step, wait)) or {}
  entry.value, entry.empty, entry.question = value or 'null', not value or nil, wait.question
  Waits.record(task, id, step, wait, entry)
  if not value and (wait.kind == 'answer' or wait.kind == 'message') then Events.emit(task, 'wait.timed_out', 'step', id, 'for', wait.kind) end
  Waits.wake(task, id, step)
end
