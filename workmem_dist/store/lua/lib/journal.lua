-- A step's journal: numbered entries that outlive its attempts. A member is the step, the entry's name and its JSON.
-- A name is an era, a kind and a key. Receipts last for a generation, reservations for good, and the rest for a round.
function Journal.eras(step)
  return {effect = 'g' .. (step.generation or 0), reservation = 'all', other = 'r' .. (step.round or 0)}
end

function Journal.name(step, kind, key)
  local eras = Journal.eras(step)
  return join(eras[kind] or eras.other, kind, key)
end

function Journal.get(task, id, name)
  local stored = members(task.key.journal, join(id, name), '1')[1]
  return stored and cjson.decode(stored)
end

function Journal.remove(task, id, name)
  call('ZREMRANGEBYLEX', task.key.journal, '[' .. join(id, name, ''), '(' .. join(id, name) .. '\n')
end

-- An entry that was read keeps its number, and a new one gets the next.
function Journal.put(task, id, name, entry)
  if entry.number then
    Journal.remove(task, id, name)
  else
    local step = Steps.edit(task, id)
    tally(step, 'entries', 1)
    entry.number = step.entries
  end
  call('ZADD', task.key.journal, '0', join(id, name, cjson.encode(entry)))
end
