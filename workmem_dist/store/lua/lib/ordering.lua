-- Keeps a step behind its parents and its planner in the order of commits. One of those may come to stand later,
-- as when it first succeeds in a redo. The step then moves too, and runs again if that changes what it would see.
local ENTRIES_CHECKED = 8

-- Where the step, or the latest of those behind which it has to stand, is in that order.
function Ordering.floor_of(step)
  return math.max(step.serial or 0, step.floor or 0)
end

-- Whether another step has written the fact after `slot`, up to `floor`. Increments do not mind each other's order.
local function is_passed(task, id, key, slot, floor, commutes)
  local entries = History.from(task, key, slot + 1, ENTRIES_CHECKED)
  for _, entry in ipairs(entries) do
    if entry.slot > floor then return false end
    if entry.author and entry.author ~= id and not (commutes and entry.op == 'increment') then return true end
  end
  return #entries == ENTRIES_CHECKED and not (commutes and Facts.load(task, key).base <= slot)
end

local function has_missed_something(task, id, step, floor)
  if (step.read_pages or 0) > 1 or (step.write_pages or 0) > 1 then return true end
  for _, read in ipairs(step.read_pages and cjson.decode(call('HGET', task.key.ledger, join($Ledger.reads, id, step.read_attempt, 1))) or NONE) do
    budget = budget - 0.25
    if read[1]:find('^%c') or is_passed(task, id, read[1], read[2], floor) then return true end
  end
  for key, slot in pairs(step.write_pages and cjson.decode(call('HGET', task.key.ledger, join($Ledger.writes, id, 1))) or NONE) do
    local own = History.at(task, key, slot)
    if is_passed(task, id, key, slot, floor, own and own.op == 'increment') then return true end
  end
  return false
end

-- Returns whether the step had run, and has moved.
function Ordering.keep_behind(task, id, step, floor)
  if floor <= Ordering.floor_of(step) then return false end
  local stood_at = step.serial or step.basis
  -- A step that is yet to run will commit later anyway. One that ends without a commit passes the floor on.
  if not step.serial then step.floor = floor end
  if not stood_at or stood_at >= floor then return false end
  if step.serial then step.serial = Tasks.tick(task) end
  if step.status == 'running' or has_missed_something(task, id, step, floor) then Reopening.invalidate(task, id, step) end
  if step.planner then Jobs.add(task, {kind = 'follow_planner', step = id}) end
  return true
end

-- Moves the steps that a planner added behind it: {step, cursor}.
function Ordering.follow_planner(task, job)
  local floor, added = Ordering.floor_of(Steps.read(task, job.step)), members(task.key.links, join($Index.added, job.step), 32, job.cursor)
  for _, id in ipairs(task.state.cancelling and NONE or added) do
    if not Jobs.may_go_on(task) then return false end
    local step = Steps.edit(task, id)
    -- One that has ended is reopened in any case, so that its own dependants move as it ends again.
    if Ordering.keep_behind(task, id, step, floor) or (Steps.ENDED[step.status] and step.changed < floor and not step.serial) then
      Reopening.block(task, id, step)
      Jobs.add(task, {kind = 'admit', steps = {id}})
    end
    job.cursor, budget = id, budget - 1
  end
  return task.state.cancelling or #added < 32
end
