-- A step's writes to facts. One with `rerun` rests on a value that the handler saw; any other with `expect` comes from
-- a pure function, which the sender applies again. A redo's write has `own`, the slot of the step's earlier write, and
-- if it rests on a read, the `slot` that came with it.

-- Returns an outcome if the writes cannot land as they are.
function Writes.objection(task, id, step, writes)
  local outcome
  for _, write in ipairs(writes) do
    if write.op ~= 'retract' then
      local fact, value = Facts.load(task, write.key)
      local slot = step.serial and (write.slot or Redos.slot(task, id, step, write.key, write.own))
      local taken, outdated = slot and History.at(task, write.key, slot), not slot and Facts.is_outdated(fact, write)
      if (taken and taken.author ~= id) or (write.rerun and not slot and (outdated or Contention.must_yield(task, step, write.key))) then
        return {verdict = 'conflict', detail = write.key, contested = true}
      end
      local objection = not taken and (slot or $NEVER) > fact.base and Facts.objection(fact, value, write)
      outcome = outdated and {verdict = 'stale'} or outcome or (objection and {verdict = 'invalid', detail = objection})
      budget = budget - 0.25 - #value / $CHARACTERS_A_UNIT
    end
  end
  return outcome or nil
end

local function retract(task, id, key, slot)
  local entry = History.at(task, key, slot)
  if not (entry and entry.author == id) then return nil end
  local was_marked = Facts.load(task, key).promote
  local fact = Revisions.revise(task, key, slot, nil, {author = id})
  return {key = key, op = entry.op, kind = entry.kind, value = entry.value, size = entry.size, slot = slot,
    promote = was_marked and not fact.promote or nil}
end

-- Returns the slot that the write took.
local function apply(task, id, step, write, newest)
  if step.serial then
    local slot = write.op ~= 'retract' and (write.slot or Redos.slot(task, id, step, write.key, write.own)) or nil
    if write.own and write.own ~= slot then retract(task, id, write.key, write.own) end
    if slot then Revisions.revise(task, write.key, slot, write, {author = id}) end
    return slot
  end
  Facts.write(task, write, newest, id)
  return newest
end

-- Applies a page of writes, and keeps their slots for a later redo or retraction.
function Writes.apply_page(task, id, step, writes, commit)
  local slots = {}
  for _, write in ipairs(writes) do
    slots[write.key] = apply(task, id, step, write, commit.slot)
    if write.op == 'update' or write.rerun then commit.updated_key = write.key end
  end
  tally(commit, 'write_pages', 1)
  call('HSET', task.key.ledger, join($Ledger.writes, id, commit.write_pages), cjson.encode(slots))
end

-- {step, pages, aside}. With `aside`, the writes are kept for `put_back`.
function Writes.retract(task, job)
  local field, retracted = join($Ledger.writes, job.step, job.pages), {}
  for key, slot in pairs(cjson.decode(call('HGET', task.key.ledger, field))) do
    retracted[#retracted + 1] = retract(task, job.step, key, slot)
  end
  call('HDEL', task.key.ledger, field)
  if job.aside then call('HSET', task.key.ledger, join($Ledger.aside, job.step, job.pages), cjson.encode(retracted)) end
  job.pages, budget = job.pages - 1, budget - 1
  return job.pages == 0
end

-- The step has moved behind the parent that its write was set aside for, and the write follows it, so that the parent
-- does not see it. Only a value that an operator has set since stays on top.
local function slot_to_return_to(task, id, write)
  local base = History.at(task, write.key, Facts.load(task, write.key).base)
  if base and not base.author and base.slot > write.slot then return write.slot end
  return math.max(write.slot, Steps.read(task, id).serial)
end

-- {step, pages}
function Writes.put_back(task, job)
  local field, slots = join($Ledger.aside, job.step, job.pages), {}
  for _, write in ipairs(cjson.decode(call('HGET', task.key.ledger, field))) do
    slots[write.key] = slot_to_return_to(task, job.step, write)
    Revisions.revise(task, write.key, slots[write.key], write, {author = job.step})
  end
  call('HDEL', task.key.ledger, field)
  call('HSET', task.key.ledger, join($Ledger.writes, job.step, job.pages), cjson.encode(slots))
  job.pages = job.pages - 1
  return job.pages == 0
end

local function run(task, job)
  if job.pages and not Writes[job.kind](task, job) then Jobs.add_exclusive(task, job) end
end

function Writes.retract_all(task, id, step)
  run(task, {kind = 'retract', step = id, pages = step.write_pages})
  step.write_pages = nil
end

-- Only a step that has acted can get its old outcome back after this, if a person declines its redo.
function Writes.set_aside(task, id, step)
  run(task, {kind = 'retract', step = id, pages = step.write_pages, aside = step.effects})
  step.write_pages, step.aside_pages = nil, step.effects and step.write_pages
end

function Writes.put_all_back(task, id, step)
  run(task, {kind = 'put_back', step = id, pages = step.aside_pages})
  step.write_pages = step.aside_pages
end
