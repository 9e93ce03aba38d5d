-- Ends every unfinished step: {cursor, idle_scans}.
-- After a restart or a failover a cursor may pass steps by, so it scans again while the counts show some.
function Cancelling.cancel(task, job)
  local page = call('HSCAN', task.key.steps, job.cursor, 'COUNT', 100)
  for i = 1, #page[2], 2 do
    local id = page[2][i]
    if not Steps.ENDED[Steps.read(task, id).status] then
      local step = Steps.edit(task, id)
      Steps.revoke(task, id, step)
      step.error = task.state.fault and 'the task failed: ' .. task.state.fault or 'the task was cancelled'
      Steps.finish(task, id, step, 'cancelled')
      job.idle_scans = nil
    end
  end
  job.cursor, budget = page[1], budget - #page[2] / 2 - 1
  if job.cursor ~= '0' then return false end
  tally(job, 'idle_scans', 1)
  return not Lifecycle.has_unfinished_steps(task) or job.idle_scans > 2  -- A broken task's counts may be wrong.
end
