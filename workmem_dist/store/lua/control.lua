#!lua flags=allow-oom
-- An operator's word on a whole task.
-- args: tasks, action ('cancel', 'finish', 'pause', 'resume' or 'host'), spend_limit, host. Returns: {applied, pending}.
-- Events: task.cancelling, task.closed, task.paused, task.resumed, and those of the cascade
--include receipts
--include cascade
local ACTIONS = {}

function ACTIONS.cancel(task)
  task.state.cancelling = true
  emit(task, 'task.cancelling')
  add_job(task, {kind = 'cancel', cursor = '0'})
end

-- A worker confined to this task is in no queue of idle workers, so it is woken by name.
function ACTIONS.host(task)
  task.state.host = args.host
end

function ACTIONS.pause(task)
  if task.state.status == 'running' then emit(task, 'task.paused', 'reason', 'operator') end
  task.state.status = 'paused'
end

function ACTIONS.resume(task)
  if task.state.status == 'paused' then emit(task, 'task.resumed') end
  task.state.status, task.state.paused_for, task.state.spend_limit = 'running', nil, args.spend_limit or task.state.spend_limit
end

function ACTIONS.finish(task)
  if task.state.keep_open then emit(task, 'task.closed') end
  task.state.keep_open = nil
end

return write_to_task(function(task)
  if task.state.ended_at or task.state.status == 'promoting' then return {applied = false} end
  if not task.state.cancelling then ACTIONS[args.action](task) end
  return {applied = true, pending = progress(task)}
end)
