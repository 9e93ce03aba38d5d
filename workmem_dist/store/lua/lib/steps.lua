-- The transitions of one step.
--include traces
local DEFAULT_RETRIES, DEFAULT_TIMEOUT = 2, 1800 * 1000
local FIRST_BACKOFF, LONGEST_BACKOFF = 500, 60 * 1000
local LONGEST_STREAK = 100  -- redos of one step since an operator last stepped in
local ENDED = {succeeded = true, failed = true, skipped = true, cancelled = true}

local function set_status(task, step, status)
  tally(task.state.counts, step.status, -1)
  tally(task.state.counts, status, 1)
  step.status = status
end

local function ready_member(id, step)
  return step.role .. '\t' .. step.rank .. '\t' .. id
end

-- Puts a ready step where workers find it.
local function offer(task, id, step)
  call('ZADD', task.key.ready, '0', ready_member(id, step))
  tally(task.state.ready, step.role, 1)
end

-- Steps that lost a race for a fact run again one at a time, in the order in which they lost. So do redone
-- updaters, in their old order: run side by side, each would have to run again for every one before it.
local function first_in_turn(task, key)
  local first = members(task.key.links, 'turn\t' .. key, 1)[1]
  return first and first:match('\t(.*)')
end

local function retract_offer(task, id, step)
  if call('ZREM', task.key.ready, ready_member(id, step)) == 1 then tally(task.state.ready, step.role, -1) end
end

local function join_turns(task, id, step, key, turn)
  local displaced = first_in_turn(task, key)
  step.contested, step.turn = key, string.format('%012d', turn)
  link(task, 'turn\t' .. key .. '\t' .. step.turn .. '\t' .. id)
  if first_in_turn(task, key) ~= id then return end
  if displaced then retract_offer(task, displaced, read_step(task, displaced)) end
  offer(task, id, step)
end

local function leave_turns(task, id, step)
  local key = step.contested
  local was_first = first_in_turn(task, key) == id
  unlink(task, 'turn\t' .. key .. '\t' .. step.turn .. '\t' .. id)
  step.contested, step.turn = nil, nil
  local successor = was_first and first_in_turn(task, key)
  if successor and read_step(task, successor).status == 'ready' then offer(task, successor, read_step(task, successor)) end
end

-- Takes an unfinished step out of every queue, before it changes status.
local function withdraw(task, id, step)
  if step.status == 'running' then
    call('ZREM', task.key.leases, id)
    step.deadline, step.reserved, step.spared, step.spared_in = nil, nil, nil, nil
  elseif step.retry_at then
    call('ZREM', task.key.backoffs, id)
    step.retry_at = nil
  elseif step.status == 'ready' then
    retract_offer(task, id, step)
  end
  step.question, step.answer_field = nil, nil
  if step.contested then leave_turns(task, id, step) end
end

-- Withdraws a step against its holder's will.
local function revoke(task, id, step)
  if step.status == 'running' then signal('to:' .. step.holder, 'check') end
  withdraw(task, id, step)
end

local function is_as_it_stood(step)
  local standing = step.standing
  return standing and standing.status == step.status and standing.error == step.error and standing.skipped_for == step.skipped_for
end

-- `changed` moves only if the outcome differs, so that a redo which comes out the same spreads no further.
local function end_step(task, id, step, status, has_new_result)
  local state = task.state
  set_status(task, step, status)
  if step.serial and status ~= 'succeeded' and status ~= 'cancelled' then retract(task, id, step) end
  tick(task)
  if has_new_result or not is_as_it_stood(step) then step.changed = state.clock end
  step.standing, step.dirty, step.redoing, step.resolved, step.keeps_notes = nil, nil, nil, nil, nil
  if status == 'failed' and not step.allow_failure then state.failures = state.failures + 1 end
  state.unfolded = state.unfolded + call('ZADD', task.key.unfolded, state.clock, id)
  state.fold_credit = state.fold_credit + 1 + (step.parents or 0)
  if step.error then
    emit_detailed(task, 'step.' .. status, step.error, 'step', id)
  else
    emit(task, 'step.' .. status, 'step', id)
  end
  if status ~= 'cancelled' then add_job(task, {kind = 'release', step = id}) end
end

local function restore(task, id, step)
  step.error, step.skipped_for = step.standing.error, step.standing.skipped_for
  end_step(task, id, step, step.standing.status)
end

local function park(task, id, step, question, answer_field)
  step.question, step.answer_field = question, answer_field
  set_status(task, step, 'waiting')
  emit_detailed(task, 'step.waiting', question, 'step', id)
end

-- A redo begins a new round: with all its retries, asking its questions anew, and after a correction without old notes.
local function start_run(task, id, step)
  if step.standing and not step.redoing then
    step.redoing, step.failures, step.lost = true, nil, nil
    if step.standing.status ~= 'failed' then step.error = nil end
    if not step.keeps_notes then step.notes_from = task.state.notes end
    if not step.serial then step.late = true end
    tally(step, 'round', 1)
  end
  set_status(task, step, 'ready')
  if step.serial and step.updates then join_turns(task, id, step, step.updates, step.serial) else offer(task, id, step) end
  emit(task, 'step.ready', 'step', id)
end

local function redo_question(id, step)
  return cjson.encode("Step '" .. id .. "' is to be redone, but has already acted ('" .. step.last_effect .. "'). Answer yes " ..
    'to run it with its receipts kept, again to run it and repeat its effects, or no to let its old outcome stand.')
end

local function failure_behind(task, id)
  local parent_id = members(task.key.links, 'cause\t' .. id, 1)[1]
  local parent = parent_id and read_step(task, parent_id)
  return parent and (parent.status == 'failed' and "step '" .. parent_id .. "' failed: " .. parent.error or parent.error)
end

-- Decides about a step whose dependencies have all ended. `hits` counts those that bear on its `when`.
local function admit(task, id, step)
  local standing = step.standing
  local skipped_for = standing and not standing.overruled and standing.skipped_for
  if skipped_for == 'operator' or skipped_for == 'replaced' then return restore(task, id, step) end
  if step.when ~= 'always' and (step.when == 'failed') ~= (step.hits ~= nil) then
    local cause = failure_behind(task, id)
    step.skipped_for = cause and 'failure' or 'when'
    step.error = cause or (step.when and 'not needed: no dependency failed' or 'not needed: a dependency was not needed')
    return end_step(task, id, step, 'skipped')
  end
  if standing and standing.status ~= 'skipped' and not step.dirty then return restore(task, id, step) end
  if step.must_ask and step.effects then return park(task, id, step, redo_question(id, step)) end
  if standing and not step.redoing then
    step.streak, step.streak_since = step.streak_since == task.state.steers and (step.streak or 0) + 1 or 1, task.state.steers
    if step.streak > LONGEST_STREAK then
      step.error = 'redone ' .. LONGEST_STREAK .. ' times without settling: steps keep changing facts that each other read'
      return end_step(task, id, step, 'failed')
    end
  end
  start_run(task, id, step)
end

local function start_clock(step)
  step.deadline = now + (step.timeout or DEFAULT_TIMEOUT)
end

local function lease_until(task, id, step, at)
  at = sooner(at, step.deadline)
  call('ZADD', task.key.leases, at, id)
  task.state.lease_at = sooner(task.state.lease_at, at)
end

-- `failure` has the error, and may say that it is permanent or give the delay before the retry.
local function fail_attempt(task, id, step, failure)
  step.error = failure.error
  tally(step, 'failures', 1)
  if failure.permanent or step.failures > (step.retries or DEFAULT_RETRIES) then
    return end_step(task, id, step, 'failed')
  end
  local backoff = math.min(FIRST_BACKOFF * 2 ^ (step.failures - 1), LONGEST_BACKOFF)
  step.retry_at = now + (failure.delay or math.floor(backoff * failure.jitter))
  set_status(task, step, 'ready')
  call('ZADD', task.key.backoffs, step.retry_at, id)
  task.state.retry_at = sooner(task.state.retry_at, step.retry_at)
  emit_detailed(task, 'step.retrying', step.error, 'step', id, 'retry_at', step.retry_at)
end

-- Back to the queue at no cost to the step's retries.
local function hand_back(task, id, step, event)
  set_status(task, step, 'ready')
  offer(task, id, step)
  emit(task, event, 'step', id)
end
