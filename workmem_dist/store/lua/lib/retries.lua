-- A failure is {error, permanent, delay, jitter}. Without a delay, the backoff doubles with each failure.
function Retries.is_last(step, failure)
  return failure.permanent or (step.failures or 0) >= (step.retries or $StepRow.retries)
end

function Retries.fail_attempt(task, id, step, failure)
  local is_last = Retries.is_last(step, failure)
  step.error = failure.error
  tally(step, 'failures', 1)
  if is_last then return Steps.finish(task, id, step, 'failed') end
  local backoff = math.min($FIRST_BACKOFF * 2 ^ (step.failures - 1), $LONGEST_BACKOFF)
  Steps.set_status(task, step, 'ready')
  Timers.set(task, id, step, failure.delay or math.floor(backoff * failure.jitter))
  Events.emit_detailed(task, 'step.retrying', step.error, 'step', id, 'retry_at', step.timer_at)
end
