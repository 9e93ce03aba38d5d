-- A message waits in the index `message` until a step takes it. It then stays that step's, in the index `received`, and
-- a redo gets it again: each round has a cursor for each name.
local function place_of(message)
  return tonumber(message:match('^%d+'))
end

local function take_new(task, id, name)
  local to, message = id, Links.first(task, $Index.message, name, id)
  local for_anyone = Links.first(task, $Index.message, name, '')
  if for_anyone and not (message and place_of(message) < place_of(for_anyone)) then to, message = '', for_anyone end
  if not message then return nil end
  Links.remove(task, $Index.message, name, to, message)
  Links.add(task, $Index.received, id, name, message)
  tally(task.state, 'messages', -1)
  Events.emit(task, 'message.received', 'step', id, 'name', name)
  return message
end

-- The value of the step's next message of that name, if there is one.
function Messages.take(task, id, step, name)
  local cursor_name = Journal.name(step, 'cursor', name)
  local cursor = Journal.get(task, id, cursor_name) or {}
  local message = members(task.key.links, join($Index.received, id, name), '1', padded(cursor.place or 0) .. '\n')[1]
    or take_new(task, id, name)
  if not message then return nil end
  cursor.place = place_of(message)
  Journal.put(task, id, cursor_name, cursor)
  return message:match('\t(.*)')
end

-- Without `to`, it goes to the step that has waited longest, or that asks first.
function Messages.send(task, name, to, value)
  Links.add(task, $Index.message, name, to or '', padded(Tasks.tick(task)), value)
  tally(task.state, 'messages', 1)
  Events.emit(task, 'message.sent', 'step', to or '', 'name', name)
  local id = to or (Links.first(task, $Index.receiver, name) or ''):match('\t(.*)')
  local step = id and Steps.read(task, id)
  if step and step.wait and step.wait.kind == 'message' and step.wait.name == name then
    Waits.deliver(task, id, Steps.edit(task, id), Messages.take(task, id, step, name))
  end
end
