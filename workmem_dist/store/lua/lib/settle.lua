-- How an attempt ends. A report is {task, step, token, kind, ...}; each kind returns the outcome for its sender.
--include steps
--include facts
local SETTLE = {}

-- A step that is rerunning in its turn goes before steps that have not lost yet, or a slow one would starve.
local function must_yield(task, step, key)
  local first = not step.contested and first_in_turn(task, key)
  return first and read_step(task, first).status == 'running'
end

-- {result, writes, constraints}. A write with `rerun` rests on a value that the handler saw; any other with `expect`
-- comes from a pure function, which the sender applies again.
function SETTLE.complete(task, id, step, report)
  local stale, fault = false, nil
  for _, write in ipairs(report.writes or {}) do
    local fact, value = load_fact(task, write.key)
    if write.rerun and (is_outdated(fact, write) or must_yield(task, step, write.key)) then
      withdraw(task, id, step)
      set_status(task, step, 'ready')
      join_turns(task, id, step, write.key)
      emit(task, 'step.conflicted', 'step', id, 'key', write.key)
      return 'conflict ' .. write.key
    end
    stale, fault = stale or is_outdated(fact, write), fault or fault_of(fact, value, write)
  end
  if stale then return 'stale' end
  if fault then return 'invalid ' .. fault end

  withdraw(task, id, step)
  local slot = tick(task)
  for _, write in ipairs(report.writes or {}) do write_fact(task, write, slot, id) end
  for _, constraint in ipairs(report.constraints or {}) do
    write_constraint(task, constraint)
    emit(task, 'task.constrained', 'step', id)
  end
  call('HSET', task.key.results, id, report.result)
  if step.promote then link(task, 'promote\tstep\t' .. id) end
  step.error = nil
  end_step(task, id, step, 'succeeded')
  return 'ok'
end

-- {error, permanent, delay, jitter}
function SETTLE.fail(task, id, step, report)
  withdraw(task, id, step)
  fail_attempt(task, id, step, report)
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
  return SETTLE[report.kind](task, report.step, step, report)
end
