-- Changes that touch many steps are jobs, worked off in order and in batches by whoever calls next.
-- A job returns true when it is finished. A task with a job pending cannot end.
--include steps
local JOBS = {}

-- Rows that the client prepared: {key, command, rows}.
function JOBS.rows(task, job)
  call(job.command, task.key[job.key], unpack(job.rows))
  budget = budget - #job.rows / 16
  return true
end

-- New steps without dependencies: {steps}.
function JOBS.admit(task, job)
  for _, id in ipairs(job.steps) do
    local step = edit_step(task, id)
    if step.status == 'blocked' and not step.waiting and not task.state.cancelling then admit(task, id, step) end
  end
  budget = budget - #job.steps
  return true
end

-- Whether the way `parent` ended counts against when='succeeded', or in favour of when='failed'.
local function is_hit(parent, child)
  if parent.status == 'succeeded' or child.when == 'always' then return false end
  if child.when == 'failed' then return parent.skipped_for ~= 'when' end
  return parent.skipped_for ~= 'operator' and not (parent.status == 'failed' and parent.allow_failure)
end

local function cause_of(id, parent)
  if parent.status == 'failed' then return "step '" .. id .. "' failed: " .. parent.error end
  return parent.skipped_for == 'failure' and parent.error or nil
end

-- Tells its dependants that a step has ended: {step}.
function JOBS.release(task, job)
  local parent, limit = read_step(task, job.step), math.ceil(budget)
  if task.state.cancelling or not ENDED[parent.status] then return true end
  local children = members(task.key.links, 'waits\t' .. job.step, limit)
  for _, id in ipairs(children) do
    local child, edge = edit_step(task, id), '\t' .. job.step .. '\t' .. id
    local hit = is_hit(parent, child)
    unlink(task, 'waits' .. edge)
    link(task, (hit and 'hit' or 'clear') .. edge)
    tally(child, 'waiting', -1)
    if hit then
      tally(child, 'hits', 1)
      if not child.when then child.cause = child.cause or cause_of(job.step, parent) end
    end
    if not child.waiting and child.status == 'blocked' then admit(task, id, child) end
  end
  budget = budget - #children - 0.25
  return #children < limit
end

-- Ends every unfinished step: {cursor}.
function JOBS.cancel(task, job)
  local page = call('HSCAN', task.key.steps, job.cursor, 'COUNT', 100)
  for i = 1, #page[2], 2 do
    local id = page[2][i]
    if not ENDED[read_step(task, id).status] then
      local step = edit_step(task, id)
      revoke(task, id, step)
      step.error = 'the task was cancelled'
      end_step(task, id, step, 'cancelled')
    end
  end
  job.cursor, budget = page[1], budget - #page[2] / 2 - 1
  return job.cursor == '0'
end

local function work_off_jobs(task)
  local state = task.state
  while budget > 0 and (state.jobs > 0 or task.new_jobs[1]) do
    local job
    if state.jobs > 0 then
      job, state.jobs = cjson.decode(call('LPOP', task.key.jobs)), state.jobs - 1
    else
      job = table.remove(task.new_jobs, 1)
    end
    if not JOBS[job.kind](task, job) then state.jobs = call('LPUSH', task.key.jobs, cjson.encode(job)) end
  end
end

local function end_backoffs(task)
  if not task.state.retry_at or task.state.retry_at > now or budget <= 0 then return end
  for _, id in ipairs(overdue(task.key.backoffs, math.ceil(budget))) do
    local step = edit_step(task, id)
    withdraw(task, id, step)
    offer(task, id, step)
    budget = budget - 1
  end
  task.state.retry_at = earliest(task.key.backoffs)
end

local function end_task(task, status)
  local state = task.state
  state.status, state.ended_at = status, now
  state.lease_at, state.retry_at, state.chore_at, state.tender, state.trouble = nil, nil, nil, nil, nil
  emit(task, 'task.' .. status)
  signal('ended', task.handle)
end

local function end_if_complete(task)
  local state = task.state
  if state.jobs > 0 or task.new_jobs[1] or (state.status ~= 'running' and state.status ~= 'paused') then return end
  for status in pairs(state.counts) do
    if not ENDED[status] then return end
  end
  if state.cancelling then return end_task(task, 'cancelled') end
  if state.keep_open then return end
  if state.failures > 0 then return end_task(task, 'failed') end
  if not members(task.key.links, 'promote', 1)[1] then return end_task(task, 'succeeded') end
  state.status, state.promoting_at, state.chore_at, state.tender = 'promoting', now, nil, nil
  emit(task, 'task.promoting')
end

-- Moves the task as far as this call's budget allows. Returns whether jobs remain.
local function progress(task)
  work_off_jobs(task)
  end_backoffs(task)
  end_if_complete(task)
  return task.state.jobs > 0 or task.new_jobs[1] ~= nil
end
