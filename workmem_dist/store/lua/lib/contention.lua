-- Steps that lost a race for a fact run again one at a time, in the order of their tickets. So do redone updaters,
-- in their old order: run side by side, each would have to run again for every one before it.
local function first_for(task, key)
  local first = Links.first(task, $Index.contender, key)
  return first and first:match('\t(.*)')
end

function Contention.enter(task, id, step, key, ticket)
  local displaced = first_for(task, key)
  step.contested, step.ticket = key, padded(ticket)
  Links.add(task, $Index.contender, key, step.ticket, id)
  if first_for(task, key) ~= id then return end
  if displaced then Steps.take_off_offer(task, displaced, Steps.read(task, displaced)) end
  Steps.offer(task, id, step)
end

function Contention.leave(task, id, step)
  local key = step.contested
  local was_first = first_for(task, key) == id
  Links.remove(task, $Index.contender, key, step.ticket, id)
  step.contested, step.ticket = nil, nil
  local successor = was_first and first_for(task, key)
  if successor and Steps.read(task, successor).status == 'ready' then Steps.offer(task, successor, Steps.read(task, successor)) end
end

-- A step that is running again goes before steps that have not lost yet, or a slow one would starve.
function Contention.must_yield(task, step, key)
  local first = not step.contested and first_for(task, key)
  return first and Steps.read(task, first).status == 'running'
end

-- A running step has lost a race for the fact.
function Contention.lose(task, id, step, key)
  Steps.dequeue(task, id, step)
  Steps.set_status(task, step, 'ready')
  Contention.enter(task, id, step, key, Tasks.tick(task))
  Events.emit(task, 'step.conflicted', 'step', id, 'key', key)
  if step.pending then Reopening.block(task, id, step) end
end

-- A step that is about to act must not lose a race afterwards. So it loses now, or goes to the head of the queue.
-- Returns whether it still runs.
function Contention.secure(task, id, step, guards)
  for _, guard in ipairs(guards) do
    if Facts.is_outdated(Facts.load(task, guard.key), guard) or Contention.must_yield(task, step, guard.key) then
      Contention.lose(task, id, step, guard.key)
      return false
    end
  end
  if step.contested then return true end
  local key = guards[1].key
  local displaced = first_for(task, key)
  if displaced then Steps.take_off_offer(task, displaced, Steps.read(task, displaced)) end
  step.contested, step.ticket = key, padded(0)
  Links.add(task, $Index.contender, key, step.ticket, id)
  return true
end
