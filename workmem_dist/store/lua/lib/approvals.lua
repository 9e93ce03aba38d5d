-- A step that has acted on the world is redone only if a person agrees. Its wait is of the kind 'approval'.
function Approvals.ask(task, id, step)
  local question = "Step '" .. id .. "' is to be redone, but has already acted ('" .. step.last_effect .. "'). Answer yes " ..
    'to run it with its receipts kept, again to run it and repeat its effects, or no to let its old outcome stand.'
  Waits.park(task, id, step, {kind = 'approval', question = cjson.encode(question)})
end

-- `choice` is 'yes', 'again' or 'no'.
function Approvals.decide(task, id, step, choice)
  Steps.dequeue(task, id, step)
  if choice == 'no' then
    step.basis, step.error = Tasks.tick(task), 'it had acted on what turned out wrong, and an operator declined its redo'
    if step.standing then return Reopening.restore(task, id, step) end
    return Steps.finish(task, id, step, 'failed')
  end
  if choice == 'again' then step.generation, step.effects = (step.generation or 0) + 1, nil end
  Steps.make_ready(task, id, step)
end
