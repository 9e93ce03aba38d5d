-- Sends steps back to wait. One that had ended keeps its `standing` outcome, and gets it back without running
-- unless it turns out `dirty`: something that it relied on did change.
local function take_out_of_digests(task, id, step)
  task.state.uncompacted = task.state.uncompacted - call('ZREM', task.key.uncompacted, id)
  if step.digest and Links.add(task, $Index.stale, padded(step.digest)) then tally(task.state, 'stale_digests', 1) end
  step.was_digested, step.digest, step.checked_clear, step.checked_hit = step.digest and true, nil, nil, nil
end

-- A running step goes on, as what it waits for may come out the same. It is blocked when its attempt ends.
function Reopening.block(task, id, step)
  if step.status == 'blocked' or step.status == 'running' then return end
  if Steps.ENDED[step.status] then
    Lifecycle.reopen(task)
    if Steps.fails_task(step) then task.state.failures = task.state.failures - 1 end
    task.state.has_reopened = true
    step.standing = {status = step.status, error = step.error, skipped_for = step.skipped_for, had_notes = Notes.exist(task, id, step)}
    step.dirty, step.sent_back, step.skipped_for = step.sent_back, nil, nil
    take_out_of_digests(task, id, step)
    Jobs.add_urgent(task, {kind = 'block_dependants', step = id})
  end
  Steps.dequeue(task, id, step)
  Steps.set_status(task, step, 'blocked')
  Events.emit(task, 'step.blocked', 'step', id)
end

-- The step has to run again. The caller admits it, if it waits for nothing.
-- Its notes rest on what turned out wrong, unless it is only sent back and `keeps_notes`.
function Reopening.invalidate(task, id, step, keeps_notes)
  if step.status == 'running' then
    Steps.revoke(task, id, step)
    Steps.set_status(task, step, 'blocked')
    Events.emit(task, 'step.blocked', 'step', id)
  end
  Reopening.block(task, id, step)
  step.dirty, step.must_ask, step.overtaken = true, step.effects and true, nil
  step.keeps_notes, step.carry = keeps_notes, nil
  Places.note_change(step, 0)
  if step.attempts and not keeps_notes then Notes.outdate(task, id, step) end
  tally(step, 'round', 1)
end

function Reopening.redo(task, id, step, keeps_notes)
  Reopening.invalidate(task, id, step, keeps_notes)
  Jobs.add(task, {kind = 'admit', steps = {id}})
end

-- Something that the step read has turned out wrong. It may keep the memos from before that read, unless it had ended.
-- A spawner always may, as a new plan would replace its children.
-- `at` is where the change stands in the order of commits, unless that is on record already.
function Reopening.correct(task, id, step, at)
  local changed_from = step.changed_from
  local carry = step.entries and (step.places or not (step.standing or Steps.ENDED[step.status])) and (step.carry or step.round or 0)
  Reopening.redo(task, id, step)
  step.carry, step.changed_from = carry or nil, changed_from
  Places.note_change(step, at)
end

function Reopening.restore(task, id, step)
  if step.aside_pages then Writes.put_all_back(task, id, step) end
  step.error, step.skipped_for = step.standing.error, step.standing.skipped_for
  Steps.finish(task, id, step, step.standing.status, false, true)
end

-- Why the step cannot be sent back, if it cannot.
function Reopening.objection(task, id)
  local step = Steps.read(task, id)
  if not step then return "task '" .. task.id .. "' has no step '" .. id .. "'" end
  if step.stopped then return "step '" .. id .. "' cannot be redone by itself, as it was " .. step.stopped end
  if step.status == 'skipped' and step.skipped_for ~= 'operator' then
    return "step '" .. id .. "' cannot be redone, as it would be skipped again: " .. step.error
  end
end

-- {step, note, by}. The note, if any, is feedback for the step's contexts.
function Reopening.send_back(task, request)
  if task.state.cancelling then return true end
  local id, step = request.step, Steps.edit(task, request.step)
  if request.note then Notes.add(task, $Index.feedback, id, request.note) end
  Events.emit(task, 'step.sent_back', 'step', id, 'by', request.by or '')
  local just_resolved = step.status == 'failed' and step.resolved
  Reopening.redo(task, id, step, true)
  step.floor = nil  -- One that never succeeded is tried anew, on the facts as they are now.
  if step.standing and not step.serial then step.places = nil end
  if just_resolved then step.must_ask = nil end
  if step.standing then step.standing.overruled = true end
  budget = budget - 2
  return true
end

-- For a step that had succeeded and now ends otherwise.
function Reopening.withdraw_work(task, id, step)
  Writes.retract_all(task, id, step)
  Constraints.replace_earlier(task, id, step, NONE)
  Results.replace(task, id, step, nil)
  Links.remove(task, $Index.promote, 'step', id)
  if step.planner then Jobs.add(task, {kind = 'retire_added', step = id}) end
  step.floor, step.serial = step.serial, nil
end

-- A reopened step ends, and those that were shown it are redone. With `stood_at`, its outcome is another.
function Reopening.tell_readers(task, id, step, stood_at)
  if stood_at then Reads.void_all(task, $RESULT .. id, stood_at) end
  if stood_at and step.was_digested then Reads.void_all(task, $DIGESTS, stood_at) end
  local standing = step.standing
  if standing and ((step.status == 'succeeded' and standing.status ~= 'succeeded') or (not standing.had_notes and Notes.exist(task, id, step))) then
    Reads.void_all(task, $SEARCHED, step.serial or step.floor or $NEVER)
  end
  if step.outdated_notes then Reads.void_all(task, $NOTES .. id, (step.spawned or NONE).place or 0) end
  step.was_digested, step.outdated_notes, step.voided = nil, nil, task.state.clock
end
