#!lua
-- Begins a wait for a time or a message, or ends it if that has come. Its deadline holds for later attempts too.
-- args: tasks, step, token, wait. Returns: {value, empty}, or {due_in} if it has a deadline. Events: message.received, wait.timed_out
return Calls.write(function(task, step)
  local wait = args.wait
  local entry = Waits.entry(task, args.step, step, wait)
  if not entry.value then
    entry.deadline = entry.deadline or wait.timeout and now + wait.timeout
    if entry.deadline and entry.deadline <= now then
      entry.value, entry.empty, entry.glance = 'null', true, wait.kind == 'message' and wait.timeout == 0 or nil
      if wait.kind == 'message' and not entry.glance then Events.emit(task, 'wait.timed_out', 'step', args.step, 'for', wait.kind) end
    end
    Waits.record(task, args.step, step, wait, entry)
  end
  return {value = entry.value, empty = entry.empty, due_in = entry.deadline and math.max(entry.deadline - now, 0)}
end)
