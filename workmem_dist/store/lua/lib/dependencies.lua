-- Jobs that carry a step's end, or its reopening, to the steps that depend on it.
-- An edge is in the index `pending` until its parent has ended, and then in `hit` or `clear`.
local function failure_behind(task, id)
  local parent_id = Links.first(task, $Index.cause, id)
  local parent = parent_id and Steps.read(task, parent_id)
  return parent and (parent.status == 'failed' and "step '" .. parent_id .. "' failed: " .. parent.error or parent.error)
end

-- Decides about a step whose dependencies have all ended. `hits` counts those that bear on its `when`.
local function decide(task, id, step)
  local standing = step.standing
  if standing and standing.skipped_for == 'operator' and not standing.overruled then return Reopening.restore(task, id, step) end
  if step.stopped then
    step.error = step.stopped
    return Steps.finish(task, id, step, 'cancelled', false, true)
  end
  if step.dropped and step.dropped ~= $STAYS then return Approvals.skip(task, id, step, 'replaced', step.dropped) end
  if step.when ~= 'always' and (step.when == 'failed') ~= (step.hits ~= nil) then
    local cause = failure_behind(task, id)
    local why = cause or (step.when and 'not needed: no dependency failed' or 'not needed: a dependency was not needed')
    return Approvals.skip(task, id, step, cause and 'failure' or 'when', why)
  end
  if standing and standing.status ~= 'skipped' and not step.dirty then return Reopening.restore(task, id, step) end
  if step.effects and (step.must_ask or (standing and standing.status == 'skipped')) then return Approvals.ask_to_redo(task, id, step) end
  if standing and not step.redoing then
    local interventions = task.state.interventions
    step.streak, step.streak_since = step.streak_since == interventions and (step.streak or 0) + 1 or 1, interventions
    if step.streak > $LONGEST_STREAK then
      step.error = 'redone ' .. $LONGEST_STREAK .. ' times without settling: steps keep changing facts that each other read'
      return Steps.finish(task, id, step, 'failed')
    end
  end
  Steps.make_ready(task, id, step)
end

-- Steps that may have nothing to wait for: {steps}.
function Dependencies.admit(task, job)
  return Jobs.each_step(task, job, 1, function(id)
    local step = Steps.edit(task, id)
    if step.status == 'blocked' and not step.pending and not task.state.cancelling then decide(task, id, step) end
  end)
end

-- Whether the way `parent` ended counts against when='succeeded', or in favour of when='failed'.
local function is_hit(parent, child)
  if parent.status == 'succeeded' or parent.skipped_for == 'replaced' or child.when == 'always' then return false end
  if child.when == 'failed' then return parent.skipped_for ~= 'when' end
  return parent.skipped_for ~= 'operator' and not (parent.status == 'failed' and parent.allow_failure)
end

local function release_one(task, parent_id, parent, id, is_spawner)
  local child = Steps.edit(task, id)
  local hit = not is_spawner and is_hit(parent, child)
  local edge = parent_id .. '\t' .. id
  Links.remove(task, $Index.pending, edge)
  Links.add(task, hit and $Index.hit or $Index.clear, edge)
  if is_spawner then Children.count_reopened(child, -1) else tally(child, 'pending', -1) end
  if hit then
    tally(child, 'hits', 1)
    if not child.when and parent.skipped_for ~= 'when' then Links.add(task, $Index.cause, id, parent_id) end
  end
  -- A spawner that has to run again, and has yet to spawn this child, will hear of it then.
  local minds = not (is_spawner and child.dirty and parent.spawned.round ~= child.round)
  if minds and (child.basis or child.standing) then Ordering.keep_behind(task, id, child, Ordering.floor_of(parent), is_spawner) end
  if minds and child.basis and parent.changed > child.basis and not Steps.ENDED[child.status] then
    if is_spawner then Reopening.correct(task, id, child, Ordering.floor_of(parent)) else Reopening.invalidate(task, id, child) end
  end
  if not child.pending and child.status == 'blocked' then decide(task, id, child) end
end

-- Tells its dependants that a step has ended: {step}.
function Dependencies.release(task, job)
  local parent = Steps.read(task, job.step)
  if task.state.cancelling or not Steps.ENDED[parent.status] then return true end
  local spawned = parent.spawned or NONE
  if spawned.awaited then Children.count_end(task, job.step, Steps.edit(task, job.step)) end
  local children = members(task.key.links, $Index.pending .. '\t' .. job.step, '64')
  for _, id in ipairs(children) do
    if not Jobs.may_go_on(task) then return false end
    release_one(task, job.step, parent, id, id == spawned.by)
    budget = budget - 1
  end
  budget = budget - 0.25
  return #children < 64
end

-- Has existing steps release the new steps that depend on them: {steps}.
function Dependencies.release_each(task, job)
  return Jobs.each_step(task, job, 0.25, function(id) Jobs.add(task, {kind = 'release', step = id}) end)
end

-- Makes a reopened step's dependants wait for it again: {step}.
function Dependencies.block_dependants(task, job)
  local spawner = (Steps.read(task, job.step).spawned or NONE).by
  for _, index in ipairs({$Index.clear, $Index.hit}) do
    local limit = math.max(math.ceil(budget / 2), 1)
    local children = members(task.key.links, join(index, job.step), limit)
    for _, id in ipairs(children) do
      local child = Steps.edit(task, id)
      Links.remove(task, index, job.step, id)
      Links.add(task, $Index.pending, job.step, id)
      local is_awaited = id == spawner and Children.await_again(task, Steps.edit(task, job.step))
      if id ~= spawner then tally(child, 'pending', 1) elseif not is_awaited then Children.count_reopened(child, 1) end
      if index == $Index.hit then
        tally(child, 'hits', -1)
        Links.remove(task, $Index.cause, id, job.step)
      end
      if not (is_awaited or task.state.cancelling) then Reopening.block(task, id, child) end
    end
    budget = budget - 2 * #children - 0.5
    if #children == limit then return false end
  end
  return true
end
