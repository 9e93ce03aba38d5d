-- Steps that another spawned. A spawn is an entry of the spawner's journal: {left, first, winner, floor, digest, replaced}.
-- Each child has an edge to its spawner. While the spawn is open, an unfinished child is `awaited` and counts in `left`.
-- Afterwards the edge is a dependency like any other, so a child that is reopened blocks its spawner.
local function name_of(spawn)
  return Journal.name(spawn, 'children', spawn.key)
end

-- Nothing, if another spawn has taken its place.
local function spawn_of(task, child)
  local entry = Journal.get(task, child.spawned.by, name_of(child.spawned))
  return entry and entry.number == child.spawned.number and entry or nil
end

-- The spawner is blocked by so many more children. They are counted apart too, as a new plan resets `pending`.
function Children.count_reopened(spawner, count)
  tally(spawner, 'pending', count)
  tally(spawner, 'reopened_children', count)
end

local function is_pending(task, id, spawner)
  return call('ZSCORE', task.key.links, join($Index.pending, id, spawner))
end

local function detach(task, id, child)
  local by = child.spawned.by
  Links.remove(task, $Index.clear, id, by)
  if Links.remove(task, $Index.pending, id, by) and not child.spawned.awaited then
    Children.count_reopened(Steps.edit(task, by), -1)
    Jobs.add(task, {kind = 'admit', steps = {by}})
  end
  child.spawned.awaited = nil
end

local function drop(task, id, child)
  detach(task, id, child)
  Links.remove(task, $Index.child, child.spawned.by, child.spawned.key, id)
  child.stopped, task.state.spreading = nil, true
  if not child.dropped then Plan.drop(task, id, child, "not needed: step '" .. child.spawned.by .. "' no longer spawns it") end
end

-- One whose work stands from an earlier run has it withdrawn.
local function stop(task, id, child, why)
  detach(task, id, child)
  if child.dropped then return end
  if child.status == 'succeeded' or (child.standing or NONE).status == 'succeeded' then
    if child.effects then return Plan.drop(task, id, child, 'not needed: ' .. why) end
    Reopening.invalidate(task, id, child)
  end
  if Steps.ENDED[child.status] then return end
  child.stopped = 'cancelled: ' .. why .. (child.effects and "; it had already acted ('" .. child.last_effect .. "')" or '')
  child.error = child.stopped
  Steps.revoke(task, id, child)
  Steps.finish(task, id, child, 'cancelled')
end

local function close(task, spawned, entry)
  entry.value = 'null'
  local spawner = Steps.edit(task, spawned.by)
  if (spawner.round or 0) ~= spawned.round then return end
  Places.pass(task, spawner, math.max(entry.floor, spawned.place))
  if Waits.is_for(spawner, 'children', spawned.key) then Waits.wake(task, spawned.by, spawner) end
end

local function win(task, id, spawned, entry)
  entry.winner = id
  Jobs.add(task, {kind = 'stop_losers', step = spawned.by, key = spawned.key, winner = id})
end

-- A child succeeds in a redo. If all had failed in its race, it has won.
function Children.win_late(task, id, child)
  local entry = spawn_of(task, child)
  if not entry or entry.winner then return end
  win(task, id, child.spawned, entry)
  Journal.put(task, child.spawned.by, name_of(child.spawned), entry)
end

-- An awaited child has ended.
function Children.count_end(task, id, child)
  local spawned, entry = child.spawned, spawn_of(task, child)
  spawned.awaited = nil
  Links.remove(task, $Index.pending, id, spawned.by)
  Links.add(task, $Index.clear, id, spawned.by)
  if not entry or entry.value or task.state.cancelling then return end
  entry.left, entry.floor = entry.left - 1, math.max(entry.floor or 0, Ordering.floor_of(child))
  if entry.first and child.status == 'succeeded' then win(task, id, spawned, entry) end
  if entry.winner or entry.left == 0 then close(task, spawned, entry) end
  Journal.put(task, spawned.by, name_of(spawned), entry)
  budget = budget - 1
end

-- A child is reopened. Returns whether its spawn is still open, and so awaits it again.
function Children.await_again(task, child)
  local entry = spawn_of(task, child)
  if not entry or entry.value then return false end
  entry.left, child.spawned.awaited = entry.left + 1, true
  Journal.put(task, child.spawned.by, name_of(child.spawned), entry)
  return true
end

-- A child of a race reports. If another has won, it is stopped, and this returns true.
function Children.has_lost(task, id, child)
  local winner = (spawn_of(task, child) or NONE).winner
  if not winner or winner == id then return false end
  stop(task, id, child, "step '" .. winner .. "' was first")
  return true
end

-- Calls `visit(id, child)` for the children under `prefix`.
local function each_child(task, job, prefix, visit)
  local links = task.state.cancelling and NONE or members(task.key.links, prefix, 64, job.cursor)
  for _, link in ipairs(links) do
    if not Jobs.may_go_on(task) then return false end
    local id = link:match('[^\t]*$')
    visit(id, Steps.read(task, id))
    job.cursor, budget = link, budget - 1
  end
  return #links < 64
end

-- {step, key, winner, cursor}
function Children.stop_losers(task, job)
  return each_child(task, job, join($Index.child, job.step, job.key), function(id)
    if id ~= job.winner then stop(task, id, Steps.edit(task, id), "step '" .. job.winner .. "' was first") end
  end)
end

-- A child of a race runs again. If it had won, the race is open again.
function Children.reopen_race(task, id, child)
  local spawned, entry = child.spawned, spawn_of(task, child)
  if not entry or entry.winner ~= id then return end
  if not is_pending(task, id, spawned.by) then return end  -- It is being spawned anew.
  entry.winner = nil
  Journal.put(task, spawned.by, name_of(spawned), entry)
  Jobs.add_urgent(task, {kind = 'restart_losers', step = spawned.by, key = spawned.key})
end

-- {step, key, cursor}
function Children.restart_losers(task, job)
  return each_child(task, job, join($Index.child, job.step, job.key), function(id, child)
    if is_pending(task, id, job.step) then return end
    local was_stopped = child.stopped or child.dropped
    if Steps.ENDED[child.status] and not was_stopped then return Links.add(task, $Index.clear, id, job.step) end
    Links.remove(task, $Index.clear, id, job.step)
    Links.add(task, $Index.pending, id, job.step)
    Children.count_reopened(Steps.edit(task, job.step), 1)
    if not was_stopped then return end
    child.stopped, child.dropped = nil, nil
    Reopening.redo(task, id, Steps.edit(task, id))
  end)
end

-- A spawner has ended: {step, round, has_lost, cursor}. Without a `round`, it was skipped and none of its children is needed.
-- If it has lost a race, their work is withdrawn too, unless that would need a person's consent.
function Children.settle_children(task, job)
  return each_child(task, job, join($Index.child, job.step), function(id, child)
    if child.spawned.round ~= job.round or (job.has_lost and not (child.spawned.awaited or child.stopped or child.effects)) then
      drop(task, id, Steps.edit(task, id))
    elseif child.spawned.awaited then
      stop(task, id, Steps.edit(task, id), "step '" .. job.step .. "', which spawned it, has ended")
    end
  end)
end

-- Children of an earlier run of a spawn, before the plan is edited: {steps, dropped}.
function Children.detach_children(task, job)
  return task.state.cancelling or Jobs.each_step(task, job, job.dropped and 3 or 0.5, function(id)
    (job.dropped and drop or detach)(task, id, Steps.edit(task, id))
  end)
end

-- {step, key, round, entry, has_new}
function Children.open_spawn(task, job)
  local spawner = Steps.edit(task, job.step)
  spawner.has_children = true
  Places.mark(task, spawner)
  Journal.remove(task, job.step, name_of(job))
  Journal.put(task, job.step, name_of(job), job.entry)
  Events.emit(task, 'children.started', 'step', job.step, 'children', job.entry.left, 'until', job.entry.first and 'first' or 'all')
  -- A new child runs at the end of the order, and must not see what a redone spawner wrote after its children.
  if job.has_new and spawner.serial and not spawner.cleared and not task.state.cancelling then
    spawner.cleared = true
    Writes.set_aside(task, job.step, spawner)
    Jobs.add_urgent(task, {kind = 'clear_ahead', step = job.step})
  end
  return true
end

-- {step, key, round, steps, again}. With `again`, those that have run before are sent back.
function Children.await_children(task, job)
  job.place = job.place or Steps.read(task, job.step).read_place or 0
  local place = job.place
  return Jobs.each_step(task, job, 1.5, function(id)
    local child, entry = Steps.edit(task, id), Journal.get(task, job.step, name_of(job))
    child.spawned = {by = job.step, key = job.key, round = job.round, number = entry.number, race = entry.first, place = place}
    Links.add(task, $Index.child, job.step, job.key, id)
    if entry.winner or task.state.cancelling then return end
    local was_stopped = child.stopped
    child.stopped, child.spawned.awaited = nil, true
    Links.add(task, $Index.pending, id, job.step)
    local has_moved = (child.basis or child.standing or child.floor) and Ordering.keep_behind(task, id, child, place)
    if job.again and child.attempts then
      Reopening.send_back(task, {step = id, by = job.step})
    elseif was_stopped then
      Reopening.redo(task, id, child)
    elseif has_moved then
      Reopening.block(task, id, child)
      Jobs.add(task, {kind = 'admit', steps = {id}})
    elseif Steps.ENDED[child.status] then
      Children.count_end(task, id, child)
    end
  end)
end
