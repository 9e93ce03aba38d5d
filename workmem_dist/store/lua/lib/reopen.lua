-- Sends steps back to wait. One that had ended keeps its `standing` outcome, and gets it back without running
-- unless it turns out `dirty`: something that it relied on did change.
--include steps
local function reopen_task(task)
  local state = task.state
  if not state.ended_at and state.status ~= 'promoting' then return end
  state.superseding = state.superseding or state.promoting_at ~= nil or nil
  state.status, state.ended_at, state.promoting_at, state.chore_at, state.tender = 'running', nil, nil, nil, nil
  tally(state, 'epoch', 1)
  emit(task, 'task.reopened')
end

local function unfold(task, id, step)
  task.state.unfolded = task.state.unfolded - call('ZREM', task.key.unfolded, id)
  if step.digest then
    tally(task.state, 'stale_digests', call('ZADD', task.key.links, 0, string.format('stale\t%012d', step.digest)))
  end
  step.digest, step.checked_clear, step.checked_hit = nil, nil, nil
end

-- A running step goes on, as what it waits for may come out the same. It is blocked when its attempt ends.
local function block(task, id, step)
  if step.status == 'blocked' or step.status == 'running' then return end
  if ENDED[step.status] then
    reopen_task(task)
    if step.status == 'failed' and not step.allow_failure then task.state.failures = task.state.failures - 1 end
    step.standing = {status = step.status, error = step.error, skipped_for = step.skipped_for}
    step.dirty, step.sent_back, step.skipped_for = step.sent_back, nil, nil
    unfold(task, id, step)
    add_urgent_job(task, {kind = 'reopen', step = id})
  end
  withdraw(task, id, step)
  set_status(task, step, 'blocked')
  emit(task, 'step.blocked', 'step', id)
end

-- The step has to run again. The caller admits it, if it waits for nothing.
local function invalidate(task, id, step)
  if step.status == 'running' then
    revoke(task, id, step)
    set_status(task, step, 'blocked')
    emit(task, 'step.blocked', 'step', id)
  end
  block(task, id, step)
  step.dirty, step.must_ask, step.overtaken = true, step.effects and true, nil
  tally(step, 'round', 1)
end

local function invalidate_and_admit(task, id, step)
  invalidate(task, id, step)
  add_job(task, {kind = 'admit', steps = {id}})
end

-- `request` is {step, note}. The note, if any, is feedback for the step's contexts.
local function send_back(task, request, by)
  local id, step = request.step, edit_step(task, request.step)
  if request.note then
    task.state.notes = task.state.notes + 1
    call('HSET', task.key.notes, task.state.notes, request.note)
    link(task, string.format('feedback\t%s\t%012d', id, task.state.notes))
  end
  emit(task, 'step.sent_back', 'step', id, 'by', by or '')
  local just_resolved = step.status == 'failed' and step.resolved
  invalidate_and_admit(task, id, step)
  step.keeps_notes = true
  if just_resolved then step.must_ask = nil end
  if step.standing then step.standing.overruled = true end
end

local function redo_fault(task, id)
  local step = read_step(task, id)
  if not step then return "task '" .. task.id .. "' has no step '" .. id .. "'" end
  if step.status == 'skipped' and step.skipped_for ~= 'operator' then
    return "step '" .. id .. "' cannot be redone, as it would be skipped again: " .. step.error
  end
end

local function skip(task, id, step, reason, why)
  invalidate(task, id, step)
  step.skipped_for, step.error = reason, why
  end_step(task, id, step, 'skipped')
end
