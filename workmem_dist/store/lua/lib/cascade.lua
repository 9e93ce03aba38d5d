-- Changes that touch many steps are jobs, worked off in order and in batches by whoever calls next.
-- A job returns true when it is finished. A task with a job pending cannot end.
--include reopen
local JOBS = {}

-- Rows that the client prepared: {key, command, rows}.
function JOBS.rows(task, job)
  call(job.command, task.key[job.key], unpack(job.rows))
  budget = budget - #job.rows / 16
  return true
end

-- A job too large to come with the write that queued it: {fields} of the chunks that hold it.
function JOBS.staged(task, job)
  local staged = cjson.decode(table.concat(call('HMGET', task.key.blobs, unpack(job.fields))))
  return JOBS[staged.kind](task, staged)
end

-- Steps that may have nothing to wait for: {steps}.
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
  if parent.status == 'succeeded' or parent.skipped_for == 'replaced' or child.when == 'always' then return false end
  if child.when == 'failed' then return parent.skipped_for ~= 'when' end
  return parent.skipped_for ~= 'operator' and not (parent.status == 'failed' and parent.allow_failure)
end

-- A step is `late` if it first succeeded after steps that depend on it had run. Their serials then move behind it.
local function keep_behind(task, parent, child)
  local floor = parent.serial or parent.floor or 0
  if not child.serial then
    child.late, child.floor = true, math.max(child.floor or 0, floor)
  elseif floor > child.serial then
    child.late, child.serial = true, tick(task)
  end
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
      if not child.when and parent.skipped_for ~= 'when' then link(task, 'cause\t' .. id .. '\t' .. job.step) end
    end
    if parent.late then keep_behind(task, parent, child) end
    if child.basis and parent.changed > child.basis and not ENDED[child.status] then invalidate(task, id, child) end
    if not child.waiting and child.status == 'blocked' then admit(task, id, child) end
  end
  budget = budget - #children - 0.25
  return #children < limit
end

-- Has existing steps release the new steps that depend on them: {steps}.
function JOBS.release_each(task, job)
  for _, id in ipairs(job.steps) do add_job(task, {kind = 'release', step = id}) end
  budget = budget - #job.steps / 4
  return true
end

-- Makes a reopened step's dependants wait for it again: {step}.
function JOBS.reopen(task, job)
  for _, kind in ipairs({'clear', 'hit'}) do
    local limit = math.max(math.ceil(budget / 2), 1)
    local children = members(task.key.links, kind .. '\t' .. job.step, limit)
    for _, id in ipairs(children) do
      local child, edge = edit_step(task, id), '\t' .. job.step .. '\t' .. id
      unlink(task, kind .. edge)
      link(task, 'waits' .. edge)
      tally(child, 'waiting', 1)
      if kind == 'hit' then
        tally(child, 'hits', -1)
        unlink(task, 'cause\t' .. id .. '\t' .. job.step)
      end
      if not task.state.cancelling then block(task, id, child) end
    end
    budget = budget - 2 * #children - 0.5
    if #children == limit then return false end
  end
  return true
end

-- Redoes the steps whose reads are void (see lib/history): {key, version, from, to, serial, cursor}.
function JOBS.invalidate(task, job)
  local limit = math.ceil(budget / 2)
  local reads = members(task.key.links, 'read\t' .. job.key, limit, job.cursor or string.format('%012d', job.from))
  for _, read in ipairs(reads) do
    local slot, version, id = read:match('^(%d+)\t(%d+)\t(.*)$')
    if tonumber(slot) >= job.to or task.state.cancelling then return true end
    local step = read_step(task, id)
    -- A running step's own reads are checked when it commits, but not those behind an earlier attempt's effect.
    local follows = (step.serial or NEVER) > job.serial or (job.late and step.waiting)
    if tonumber(version) < job.version and follows then
      if step.status ~= 'running' then
        invalidate_and_admit(task, id, edit_step(task, id))
      elseif version:match('^0%d') then
        edit_step(task, id).overtaken = true
      end
    end
    budget = budget - 2
  end
  job.cursor, budget = reads[#reads], budget - 0.5
  return #reads < limit
end

-- A step that its planner's redo gave another form: {step, row, parents}, with the parents that it had.
function JOBS.replace(task, job)
  local step = edit_step(task, job.step)
  invalidate(task, job.step, step)
  for _, parent in ipairs(job.parents) do
    for _, kind in ipairs({'waits', 'hit', 'clear'}) do unlink(task, kind .. '\t' .. parent .. '\t' .. job.step) end
    unlink(task, 'cause\t' .. job.step .. '\t' .. parent)
  end
  for field in ('role rank parents inputs waiting retries timeout when allow_failure promote'):gmatch('%S+') do
    step[field] = job.row[field]
  end
  step.hits = nil
  if step.standing then step.standing.overruled = true end
  budget = budget - 2 - #job.parents / 2
  return true
end

-- Steps that their planner no longer adds: {step, steps}.
function JOBS.retire(task, job)
  for _, id in ipairs(job.steps) do
    unlink(task, 'added\t' .. job.step .. '\t' .. id)
    local step = edit_step(task, id)
    skip(task, id, step, 'replaced', "not needed: step '" .. job.step .. "' no longer adds it")
  end
  budget = budget - 3 * #job.steps - 0.5
  return true
end

-- The same for all that a planner added: {step}.
function JOBS.retire_added(task, job)
  local steps = members(task.key.links, 'added\t' .. job.step, 50)
  if steps[1] then tally(task.state, 'plan_version', 1) end
  return JOBS.retire(task, {step = job.step, steps = steps}) and #steps < 50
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
  if state.jobs == 0 and not task.new_jobs[1] then state.spreading = nil end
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
  state.status, state.ended_at, state.paused_for = status, now, nil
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
  if state.superseding then return end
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
