-- How an attempt ends. A report is {task, step, token, kind, reads, ...}; each kind returns the outcome for its sender.
--include replan
local SETTLE = {}
local MAX_ROUNDS = 5

-- A step that is rerunning in its turn goes before steps that have not lost yet, or a slow one would starve.
local function must_yield(task, step, key)
  local first = not step.contested and first_in_turn(task, key)
  return first and read_step(task, first).status == 'running'
end

-- Why the commit cannot land as it is. A write with `rerun` rests on a value that the handler saw; any other with
-- `expect` comes from a pure function, which the sender applies again. One with a `slot` is a redo's.
local function objection(task, id, step, report)
  local stale, fault = report.edit and edit_fault(task, report.edit), nil
  for _, write in ipairs(report.writes or NONE) do
    local fact, value = load_fact(task, write.key)
    local taken = write.slot and entry_at(task, write.key, write.slot)
    if (taken and taken.author ~= id) or (write.rerun and not write.slot and (is_outdated(fact, write) or must_yield(task, step, write.key))) then
      return 'conflict', write.key
    end
    stale = stale or is_outdated(fact, write)
    if not taken and (write.slot or NEVER) > fact.base then fault = fault or fault_of(fact, value, write) end
  end
  for _, request in ipairs(report.redos or NONE) do fault = fault or redo_fault(task, request.step) end
  if stale then return 'stale' end
  return fault and 'invalid', fault
end

local function commit_writes(task, id, step, report)
  local slot, slots = tick(task), report.writes and {} or NONE
  step.updates = nil
  for _, write in ipairs(report.writes or NONE) do
    slots[write.key] = write.slot or slot
    if write.op == 'update' or write.rerun then step.updates = write.key end
  end
  if step.serial then retract_writes(task, id, step, slots) end
  for _, write in ipairs(report.writes or NONE) do
    if write.slot then
      revise(task, write.key, write.slot, write, {author = id, late = step.late})
    elseif step.late then
      local from = load_fact(task, write.key).base
      void_reads(task, write.key, write_fact(task, write, slot, id).version, from, slot, slot, true)
    else
      write_fact(task, write, slot, id)
    end
  end
  save_trace(task, id, step, report.reads, slots)
  return slot
end

-- {result, writes, constraints, edit, redos}
function SETTLE.complete(task, id, step, report)
  local verdict, detail = objection(task, id, step, report)
  if verdict == 'conflict' then
    withdraw(task, id, step)
    set_status(task, step, 'ready')
    join_turns(task, id, step, detail, tick(task))
    emit(task, 'step.conflicted', 'step', id, 'key', detail)
  end
  if verdict then return verdict .. ' ' .. (detail or '') end

  withdraw(task, id, step)
  -- Rounds are counted since an operator last stepped in.
  if step.rounds and step.rounds_since ~= task.state.steers then step.rounds = nil end
  if report.redos and (step.rounds or 0) >= MAX_ROUNDS then
    step.error = "step '" .. id .. "' sent step '" .. report.redos[1].step .. "' back " .. MAX_ROUNDS .. ' times, which is the cap on rounds'
    save_trace(task, id, step, report.reads)
    end_step(task, id, step, 'failed')
    return 'ok'
  end
  local slot = commit_writes(task, id, step, report)
  for _, constraint in ipairs(report.constraints or NONE) do
    write_constraint(task, constraint)
    emit(task, 'task.constrained', 'step', id)
  end
  if report.edit then apply_edit(task, report.edit, id) elseif step.planner then add_job(task, {kind = 'retire_added', step = id}) end
  if step.promote then link(task, 'promote\tstep\t' .. id) elseif step.serial then unlink(task, 'promote\tstep\t' .. id) end
  local has_new_result = replace_result(task, id, step, report.result)
  -- Its serial orders the step among the others for good: a redo sees only what those before it wrote.
  step.serial, step.error, step.planner = step.serial or slot, nil, report.edit and true
  end_step(task, id, step, 'succeeded', has_new_result)
  -- A critic that depends on what it sent back judges again, even if that comes out the same.
  step.sent_back = report.redos and true
  if report.redos then step.rounds, step.rounds_since = (step.rounds or 0) + 1, task.state.steers end
  for _, request in ipairs(report.redos or NONE) do send_back(task, request, id) end
  return 'ok'
end

-- {error, permanent, delay, jitter}
function SETTLE.fail(task, id, step, report)
  withdraw(task, id, step)
  fail_attempt(task, id, step, report)
  if step.status == 'failed' then save_trace(task, id, step, report.reads) end
  return 'ok'
end

-- {question, answer_field}
function SETTLE.ask(task, id, step, report)
  withdraw(task, id, step)
  save_trace(task, id, step, report.reads)
  park(task, id, step, report.question, report.answer_field)
  return 'ok'
end

function SETTLE.release(task, id, step)
  withdraw(task, id, step)
  hand_back(task, id, step, 'step.released')
  return 'ok'
end

-- A reserved step starts, now that its worker runs nothing else.
function SETTLE.begin(task, id, step)
  step.reserved = nil
  start_clock(step)
  lease_until(task, id, step, now + args.lease)
  return 'ok'
end

local function settle(report)
  local task = task_by_handle[report.task]
  if not holds(task, report.step, report.token) then
    local step = task and read_step(task, report.step)
    local landed = step and report.kind == 'complete' and step.status == 'succeeded' and step.token == report.token
    return landed and 'ok' or 'lost'
  end
  local step = edit_step(task, report.step)
  task.served[step.role] = true
  local void = step.overtaken and 'a fact behind its effect'
  for _, read in ipairs(task.state.revised and report.reads or NONE) do
    void = void or (is_void(task, read, step.serial) and read[1]:gsub(RESULT, ''))
  end
  if void then
    invalidate_and_admit(task, report.step, step)
    return 'conflict ' .. void
  end
  local outcome = SETTLE[report.kind](task, report.step, step, report)
  if step.waiting then block(task, report.step, step) end
  return outcome
end
