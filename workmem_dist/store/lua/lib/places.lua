-- A spawner stands at several places in the order of commits: one before each spawn's children, and its serial after them.
-- What it read before a spawn is judged at that place, and a redo goes through the same places again. Otherwise its own
-- children's work would make its plan void, and with a plan that comes from a model that would never end.
local function first_after(step, floor)
  for _, place in ipairs(step.places or NONE) do
    if place > floor then return place end
  end
end

local function add(step, place)
  step.places = step.places or {}
  if first_after(step, place - 1) == place then return end
  table.insert(step.places, place)
  table.sort(step.places)
end

-- Of a read that was pinned when the step had `passed` children up to there.
function Places.of_pinned(step, passed)
  return first_after(step, passed)
end

function Places.begin_round(step)
  if step.serial then add(step, step.serial) end
  step.serial, step.passed, step.places_round = step.places[1], nil, step.round
end

-- Whether a redo's earlier write is out of place: the step now ends before its old spawns, or its spawner has passed it.
function Places.must_move(step, slot)
  return first_after(step, step.serial) or (step.spawned and slot < step.spawned.place)
end

-- The step has spawned. Its children stand behind this place.
function Places.mark(task, step)
  step.read_place, step.places_round = step.read_place or step.serial or Tasks.tick(task), step.round
  add(step, step.read_place)
  step.changed_from = step.changed_from and math.max(step.changed_from, step.read_place)
end

-- A spawner's notes may be worded anew in each run. They are news only to children that stand behind a real change:
-- replacing earlier ones would redo the steps between, and with them the change, for ever.
function Places.note_change(step, at)
  if step.has_children then step.changed_from = sooner(step.changed_from, at) end
end

-- A spawn has closed, and the step goes on with its children's work in view.
function Places.pass(task, step, floor)
  step.passed = math.max(step.passed or 0, floor)
  local field = step.serial and 'serial' or 'floor'
  if not step[field] or step[field] > floor then return end
  step[field] = first_after(step, floor)
  if not step[field] and step.standing then step[field], step.moved = Tasks.tick(task), true end
end

-- The step has ended, so places that this round did not come to are no longer its own.
function Places.trim(step)
  step.changed_from = nil
  while step.places[1] and step.places[#step.places] > (step.passed or 0) do table.remove(step.places) end
  step.places = step.places[1] and step.places or nil
end
