-- A failure is {error, permanent, delay, jitter}. Without a delay, the backoff doubles with each failure.
-- One that is `free` gives the time of its attempt and delay. It costs no retry while such times add up to the timeout.
local function is_free(step, failure)
  return failure.free and (step.free_time or 0) + failure.free <= (step.timeout or $StepRow.timeout)
end

function Retries.is_last(step, failure)
  return failure.permanent or not is_free(step, failure) and (step.failures or 0) >= (step.retries or $StepRow.retries)
end

function Retries.fail_attempt(task, id, step, failure)
  local is_last = Retries.is_last(step, failure)
  step.error = failure.error
  if is_free(step, failure) then
    tally(step, 'free_time', failure.free)
  else
    step.free_time = nil
    tally(step, 'failures', 1)
    if failure.free then step.error = step.error .. " (free retries have used up the step's timeout)" end
  end
  if is_last then return Steps.finish(task, id, step, 'failed') end
  local backoff = math.min($FIRST_BACKOFF * 2 ^ ((step.failures or 1) - 1), $LONGEST_BACKOFF)
  Steps.set_status(task, step, 'ready')
  Timers.set(task, id, step, failure.delay or math.floor(backoff * failure.jitter))
  Events.emit_detailed(task, 'step.retrying', step.error, 'step', id, 'retry_at', step.timer_at)
end
