-- Edits of the plan. The client checks an edit for cycles against its `version`, and prepares the jobs that store it.
-- An edit is {version, count, reopens}. Its targets are existing steps that get new dependencies: {step, count}.
function Plan.is_outdated(task, edit, targets)
  if (task.state.plan_version or 0) ~= edit.version then return true end
  for _, target in ipairs(not edit.reopens and targets or NONE) do
    local step = Steps.read(task, target.step)
    if step.status ~= 'blocked' and (step.attempts or step.status ~= 'ready') then return true end
    budget = budget - 0.25
  end
end

function Plan.apply(task, page)
  for _, target in ipairs(page.targets or NONE) do
    local step = Steps.edit(task, target.step)
    Reopening.invalidate(task, target.step, step)
    tally(step, 'pending', target.count)
    tally(step, 'parents', target.count)
    step.inputs, budget = nil, budget - 1
  end
  for _, job in ipairs(page.jobs or NONE) do
    Jobs.add(task, job)
    budget = budget - #job / $CHARACTERS_A_UNIT
  end
end

function Plan.publish(task, edit, planner)
  tally(task.state, 'plan_version', 1)
  tally(task.state.counts, 'blocked', edit.count)
  task.state.spreading = true
  Events.emit(task, 'task.replanned', 'step', planner or '', 'steps', edit.count)
end

-- Rows that the client prepared: {key, command, rows}.
function Plan.rows(task, job)
  call(job.command, task.key[job.key], unpack(job.rows))
  budget = budget - #job.rows / 16
  return true
end

-- A step that its planner's redo gave another form: {step, row}. The jobs that unlink its old parents come first.
function Plan.replace(task, job)
  local step = Steps.edit(task, job.step)
  Reopening.invalidate(task, job.step, step)
  for _, field in ipairs($FIELDS_FROM_THE_PLAN) do step[field] = job.row[field] end
  if step.reopened_children then tally(step, 'pending', step.reopened_children) end
  step.hits, step.dropped = nil, nil
  Reads.void_all(task, $RESULT .. job.step, step.serial or (step.spawned or NONE).place or 0)
  step.voided = task.state.clock
  if step.standing then step.standing.overruled = true end
  budget = budget - 2
  return true
end

-- {step, steps}
function Plan.unlink_parents(task, job)
  return Jobs.each_step(task, job, 0.5, function(parent)
    for _, index in ipairs({$Index.pending, $Index.hit, $Index.clear}) do Links.remove(task, index, parent, job.step) end
    Links.remove(task, $Index.cause, job.step, parent)
  end)
end

function Plan.drop(task, id, step, why)
  step.dropped = why
  Reopening.invalidate(task, id, step)
  Approvals.skip(task, id, step, 'replaced', why)
end

-- Steps that their planner no longer adds: {step, steps}.
function Plan.retire(task, job)
  return task.state.cancelling or Jobs.each_step(task, job, 3, function(id)
    Links.remove(task, $Index.added, job.step, id)
    Plan.drop(task, id, Steps.edit(task, id), "not needed: step '" .. job.step .. "' no longer adds it")
  end)
end

-- The same for all that a planner added: {step}.
function Plan.retire_added(task, job)
  local steps = members(task.key.links, join($Index.added, job.step), 50)
  if task.state.cancelling or not steps[1] then return true end
  tally(task.state, 'plan_version', 1)
  return Plan.retire(task, {step = job.step, steps = steps}) and #steps < 50
end
