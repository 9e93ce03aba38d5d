#!lua
-- An operator's word on a step, a fact or the plan.
-- args: tasks, action, and what each action below lists. Returns: {pending}.
-- Events: step.sent_back, step.skipped, step.answered, fact.written, task.replanned, task.reopened, and the cascade's
--include receipts
--include cascade
--include replan
local ACTIONS = {}

-- step, note
function ACTIONS.redo(task)
  local fault = redo_fault(task, args.step)
  if fault then return refuse('conflict', fault) end
  send_back(task, args)
end

-- step
function ACTIONS.skip(task, step)
  if step.status == 'succeeded' or step.status == 'skipped' then
    return refuse('conflict', "step '" .. args.step .. "' has already " .. (step.status == 'skipped' and 'been skipped' or 'succeeded'))
  end
  skip(task, args.step, step, 'operator', 'skipped by an operator')
end

-- step, value, by, question, and `choice` if the value can be read as an answer to a redo's question
function ACTIONS.answer(task, step)
  if step.status ~= 'waiting' then
    return refuse('conflict', "step '" .. args.step .. "' has no open question: it is " .. step.status)
  end
  if args.question and args.question ~= step.question then
    return refuse('conflict', "step '" .. args.step .. "' is waiting for the answer to another question")
  end
  local confirms = not step.answer_field
  if confirms and not args.choice then return refuse('invalid', "answer 'yes', 'again' or 'no' to this question") end
  if not confirms then call('HSET', task.key.ledger, step.answer_field, args.value) end
  emit_detailed(task, 'step.answered', args.value, 'step', args.step, 'by', args.by or '')
  withdraw(task, args.step, step)
  step.must_ask = nil
  if confirms and args.choice == 'no' then
    step.basis, step.error = tick(task), 'it had acted on what turned out wrong, and an operator declined its redo'
    if step.standing then return restore(task, args.step, step) end
    return end_step(task, args.step, step, 'failed')
  end
  if confirms and args.choice == 'again' then step.generation, step.effects = (step.generation or 0) + 1, nil end
  start_run(task, args.step, step)
end

-- write, slot, since
function ACTIONS.correct(task)
  local fact = revise(task, args.write.key, args.slot, args.write, {from = args.since})
  if fact and fact.promote then reopen_task(task) end
end

-- edit
function ACTIONS.add_steps(task)
  if task.state.ended_at or task.state.status == 'promoting' then
    return refuse('conflict', "task '" .. task.id .. "' has ended, so it takes no more steps; create it with keep_open=True")
  end
  if edit_fault(task, args.edit) then return refuse('outdated', 'the plan changed meanwhile') end
  apply_edit(task, args.edit)
end

return write_to_task(function(task)
  if task.state.cancelling then return refuse('conflict', "task '" .. task.id .. "' was cancelled") end
  local step = args.step and edit_step(task, args.step)
  if args.step and not step then return refuse('missing', "task '" .. task.id .. "' has no step '" .. args.step .. "'") end
  tally(task.state, 'steers', 1)
  return ACTIONS[args.action](task, step) or {pending = progress(task)}
end)
