#!lua flags=allow-oom
-- Extends each due lease as long as its holder's heartbeat lasts, up to the step's timeout, or takes the step back.
-- args: tasks. Events: step.lost, step.retrying, step.failed
local function take_back(task, id, step)
  local timed_out, reserved = step.deadline and step.deadline <= now, step.reserved
  Steps.revoke(task, id, step)
  if timed_out then
    local seconds = (step.timeout or $StepRow.timeout) / 1000
    return Retries.fail_attempt(task, id, step, {error = 'timed out after ' .. seconds .. " s (the step's timeout)", delay = 0})
  end
  if not reserved then tally(step, 'lost', 1) end
  if (step.lost or 0) < $MAX_LOSSES then return Steps.hand_back(task, id, step, 'step.lost') end
  step.error = 'lost its worker ' .. $MAX_LOSSES .. ' times: the step may be killing its process'
  Steps.finish(task, id, step, 'failed')
end

-- A pulse that is merely slow looks like one outage after another, so a silent holder is spared through only so many.
local function is_spared(step, silence)
  if silence and step.spared_in ~= silence then step.spared_in, step.spared = silence, (step.spared or 0) + 1 end
  return silence and step.spared <= $MOST_SILENCES
end

return Calls.due(function(task)
  if task.state.cancelling then
    task.state.lease_at = nil
    return
  end
  local silence = Holders.recent_silence()
  for _, id in ipairs(Deadlines.passed(task.key.leases, budget)) do
    if not Jobs.may_go_on(task) then break end
    local step = Steps.edit(task, id)
    local alive = Holders.alive_until(step.holder)
    if alive then step.spared_in, step.spared = nil, nil end
    alive = alive or (is_spared(step, silence) and now + $SPARED_FOR)
    if alive and (step.deadline or now + 1) > now then
      Steps.lease_until(task, id, step, alive)
    else
      take_back(task, id, step)
      if step.pending then Reopening.block(task, id, step) end
    end
    budget = budget - 1
  end
  task.state.lease_at = Deadlines.earliest(task.key.leases)
  return {pending = Jobs.progress(task)}
end)
