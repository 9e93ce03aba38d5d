-- A step that has acted on the world is redone, or withdrawn, only if a person agrees. Its wait is of the kind 'approval'.
local function ask(task, id, step, fate, choices)
  local question = "Step '" .. id .. "' is to be " .. fate .. ", but has already acted ('" .. step.last_effect .. "'). Answer yes " ..
    choices .. ', or no to let its old outcome stand.'
  local encoded = cjson.encode(question):gsub('\\.', {['\\/'] = '/'})  -- As clients encode it, who name it in their answer.
  Waits.park(task, id, step, {kind = 'approval', question = encoded})
end

function Approvals.ask_to_redo(task, id, step)
  ask(task, id, step, 'redone', 'to run it with its receipts kept, again to run it and repeat its effects')
end

-- Skips a blocked step, or if it has acted and may have run since it was last skipped, asks first.
function Approvals.skip(task, id, step, reason, why)
  if step.effects and (step.redoing or not (step.standing and step.standing.status == 'skipped')) then
    ask(task, id, step, 'skipped (' .. why .. ')', 'to skip it, which undoes nothing')
    step.wait.skip_for, step.wait.why = reason, why
    return
  end
  if step.standing then Notes.outdate(task, id, step) end
  step.skipped_for, step.error = reason, why
  Steps.finish(task, id, step, 'skipped')
end

-- `choice` is 'yes', 'again' or 'no'.
function Approvals.decide(task, id, step, choice)
  local wait = step.wait
  Steps.dequeue(task, id, step)
  if choice == 'no' then
    step.basis, step.dropped = Tasks.tick(task), step.dropped and $STAYS
    step.error = 'it had acted on what turned out wrong, and an operator declined its ' .. (wait.skip_for and 'skip' or 'redo')
    if step.standing then return Reopening.restore(task, id, step) end
    return Steps.finish(task, id, step, 'failed')
  end
  if wait.skip_for then
    Notes.outdate(task, id, step)
    step.skipped_for, step.error = wait.skip_for, wait.why
    return Steps.finish(task, id, step, 'skipped')
  end
  if choice == 'again' then step.generation, step.effects, step.carry = (step.generation or 0) + 1, nil, nil end
  Steps.make_ready(task, id, step)
end
