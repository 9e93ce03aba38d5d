-- A redone step's place in a fact's history. It sees neither its own earlier write nor those of later steps.
local function own_entry(task, id, key, slot)
  local entry = slot and History.at(task, key, slot)
  return entry and entry.author == id and entry or nil
end

-- Returns the slot for a write that rests on no read, and the step's earlier entry if it has one in `own_slot`.
-- A step's serial rises when a dependency first succeeds after it; its entry follows only if it must.
function Redos.slot(task, id, step, key, own_slot)
  local own = own_entry(task, id, key, own_slot)
  if own and Places.must_move(step, own.slot) then return step.serial, own end
  local following = own and own.slot < step.serial and History.from(task, key, own.slot + 1, '1')[1]
  return own and not (following and following.slot < step.serial) and own.slot or step.serial, own
end

-- Returns how to fold what the step sees, and the slot for a write that rests on it.
function Redos.view(task, id, step, key, fact, own_slot)
  local slot, own = Redos.slot(task, id, step, key, own_slot)
  local horizon = math.max(slot, step.serial)
  if fact.outside and not (own and own.slot == slot and not Facts.ADDS_TO[own.op]) then
    -- What an operator wrote since is news to this step, not a consequence of it.
    horizon = math.max(horizon, fact.outside - fact.outside % $TICK + $TICK)
  end
  local visible = History.before(task, key, horizon, '2')
  local last = visible[own and visible[1] and visible[1].slot == own.slot and 2 or 1]
  if last and last.slot >= slot then slot = math.max(last.slot + 1, last.slot - last.slot % $TICK + $TICK / 2) end
  return {before = horizon, without = own and own.slot}, slot
end
