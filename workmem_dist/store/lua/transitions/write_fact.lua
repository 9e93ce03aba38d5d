#!lua
-- A write through a Task, which lands at once.
-- args: tasks, write, upload. Returns: {version, total}. Events: fact.written
local write = args.write

local function refusal(task)
  local fact, value = Facts.load(task, write.key)
  if Facts.is_outdated(fact, write) then
    return refuse('outdated', "fact '" .. write.key .. "' is at version " .. fact.version .. ', not ' .. write.expect)
  end
  local objection = Facts.objection(fact, value, write)
  if objection then return refuse('invalid', objection) end
  if write.promote and Tasks.is_over(task) then
    return refuse('conflict', "task '" .. task.id .. "' has ended, so nothing more of it can be promoted")
  end
end

return Calls.write(function(task)
  local reply = refusal(task)
  if not reply then
    local fact, total = Facts.write(task, write, Tasks.tick(task))
    reply = {version = fact.version, total = write.op == 'increment' and total or nil}
  end
  if args.upload then
    Uploads.close(task, args.upload, not reply.refused)
    reply.pending = Jobs.progress(task)
  end
  return reply
end)
