#!lua flags=allow-oom
-- Does what is due for one task. Everything follows from stored state, so a repeat only does what is due next.
-- args: tasks, coordinator (without one, only cascades and backoffs move on)
-- Returns: JSON {pending, chore}, where the chore is for this coordinator's process to do.
-- Events: step.lost, step.retrying, step.failed, task.deleted, and those of the cascade
--include cascade
--include erase
--include presence
local MAX_LOSSES, MOST_SILENCES = 5, 2
local RECHECK, SPARED_FOR = 1000, 250

local function take_back(task, id, step)
  local timed_out, reserved = step.deadline and step.deadline <= now, step.reserved
  revoke(task, id, step)
  if timed_out then
    local seconds = (step.timeout or DEFAULT_TIMEOUT) / 1000
    return fail_attempt(task, id, step, {error = 'timed out after ' .. seconds .. " s (the step's timeout)", delay = 0})
  end
  if not reserved then tally(step, 'lost', 1) end
  if (step.lost or 0) < MAX_LOSSES then return hand_back(task, id, step, 'step.lost') end
  step.error = 'lost its worker ' .. MAX_LOSSES .. ' times: the step may be killing its process'
  end_step(task, id, step, 'failed')
end

-- A pulse that is merely slow looks like one outage after another, so a silent holder is spared through only so many.
local function is_spared(step, silence)
  if silence and step.spared_in ~= silence then step.spared_in, step.spared = silence, (step.spared or 0) + 1 end
  return silence and step.spared <= MOST_SILENCES
end

-- A lease lasts as long as its holder's heartbeat, up to the step's timeout.
local function check_leases(task)
  local silence = recent_silence()
  for _, id in ipairs(overdue(task.key.leases, 200)) do
    local step = edit_step(task, id)
    local alive = alive_until(step.holder)
    if alive then step.spared_in, step.spared = nil, nil end
    alive = alive or (is_spared(step, silence) and now + SPARED_FOR)
    if alive and (step.deadline or now + 1) > now then
      lease_until(task, id, step, alive)
    else
      take_back(task, id, step)
      if step.waiting then block(task, id, step) end
    end
    budget = budget - 1
  end
  task.state.lease_at = earliest(task.key.leases)
end

-- One live coordinator at a time has a task's chore.
local function assign_chore(task)
  local state = task.state
  local chore = chore_of(state)
  if not chore or (state.chore_at or 0) > now then return nil end
  state.chore_at = now + RECHECK
  if state.tender and state.tender ~= args.coordinator and alive_until(state.tender) then return nil end
  state.tender = args.coordinator
  return chore
end

local task = load_task(1)
if not task then
  call('ZREM', partition.due, args.tasks[1])
  call('ZREM', partition.duties, args.tasks[1])
  return '{}'
end
if args.coordinator and (expiry_of(task.state) or now + 1) <= now then
  erase(task)
  return '{}'
end
if args.coordinator and not task.state.cancelling then check_leases(task) end
local reply = {pending = progress(task), chore = args.coordinator and assign_chore(task)}
save_all()
return cjson.encode(reply)
