-- Publishes an edit of the plan, which the client checked for cycles against `version`:
-- {version, count, jobs, targets: [[id, number of new dependencies], ...], reopens}
--include reopen
local function edit_fault(task, edit)
  if (task.state.plan_version or 0) ~= edit.version then return 'stale' end
  for _, target in ipairs(edit.reopens and {} or edit.targets) do
    local step = read_step(task, target[1])
    if step.status ~= 'blocked' and (step.attempts or step.status ~= 'ready') then return 'stale' end
  end
end

local function apply_edit(task, edit, planner)
  tally(task.state, 'plan_version', 1)
  tally(task.state.counts, 'blocked', edit.count)
  task.state.spreading = true
  for _, target in ipairs(edit.targets) do
    local step = edit_step(task, target[1])
    invalidate(task, target[1], step)
    tally(step, 'waiting', target[2])
    tally(step, 'parents', target[2])
    step.inputs = nil
  end
  for _, job in ipairs(edit.jobs) do add_job(task, job) end
  emit(task, 'task.replanned', 'step', planner or '', 'steps', edit.count)
end
