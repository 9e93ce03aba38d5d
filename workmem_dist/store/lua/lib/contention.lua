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
