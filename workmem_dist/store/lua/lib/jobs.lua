-- Changes that touch many things are jobs, worked off in order and in batches by whoever calls next.
-- A job of kind K is the function K of a module, which returns true when it is finished. A task with jobs cannot end.
local MODULE_OF = {release = 'Dependencies', admit = 'Dependencies', release_each = 'Dependencies', block_dependants = 'Dependencies',
  rows = 'Plan', replace = 'Plan', unlink_parents = 'Plan', retire = 'Plan', retire_added = 'Plan',
  invalidate_readers = 'Reads', drop_reads = 'Reads', send_back = 'Reopening', cancel = 'Cancelling', close_upload = 'Uploads',
  commit = 'PagedCommit', refold = 'Revisions', retract = 'Writes',
  withdraw_constraints = 'Constraints', follow_planner = 'Ordering', clear_ahead = 'Ordering', put_back = 'Writes',
  detach_children = 'Children', open_spawn = 'Children', await_children = 'Children', stop_losers = 'Children', restart_losers = 'Children',
  settle_children = 'Children'}

-- A job may come as its JSON.
function Jobs.add(task, job)
  task.new_jobs[#task.new_jobs + 1] = job
end

-- Reopening goes before other jobs, and no step is claimed until it is done: a ready step may be next to block.
function Jobs.add_urgent(task, job)
  task.state.spreading, task.state.jobs = true, call('LPUSH', task.key.jobs, cjson.encode(job))
end

-- Until an exclusive job is finished, nobody reads or writes anything else of the task. So its batches look like one write.
function Jobs.add_exclusive(task, job)
  task.state.exclusive = task.state.exclusive or {}
  table.insert(task.state.exclusive, job)
end

function Jobs.may_go_on(task)
  return budget > 0 and not task.state.exclusive
end

-- Calls `visit(id, step)` for the job's `steps`, and leaves it those that do not fit.
function Jobs.each_step(task, job, cost, visit)
  for done, id in ipairs(job.steps) do
    if not Jobs.may_go_on(task) then
      job.steps = {unpack(job.steps, done)}
      return false
    end
    visit(id)
    budget = budget - cost
  end
  return true
end

local function run(task, job)
  return modules[MODULE_OF[job.kind]][job.kind](task, job)
end

local function run_newest_exclusive(task)
  local stack = task.state.exclusive
  local place = #stack
  if run(task, stack[place]) then table.remove(stack, place) end
  task.state.exclusive = stack[1] and stack or nil
end

local function run_oldest(task)
  local state = task.state
  local job = state.jobs > 0 and call('LPOP', task.key.jobs) or table.remove(task.new_jobs, 1)
  state.jobs, job = math.max(state.jobs - 1, 0), type(job) == 'string' and cjson.decode(job) or job
  if not run(task, job) then state.jobs = call('LPUSH', task.key.jobs, cjson.encode(job)) end
end

local function has_jobs(task)
  return task.state.jobs > 0 or task.new_jobs[1] ~= nil or task.state.exclusive ~= nil
end

-- Moves the task as far as this call's budget allows. Returns whether jobs remain.
function Jobs.progress(task)
  local state = task.state
  while budget > 0 and has_jobs(task) do
    if state.exclusive then run_newest_exclusive(task) else run_oldest(task) end
  end
  if not has_jobs(task) then state.spreading = nil end
  if state.timer_at and state.timer_at <= now and Jobs.may_go_on(task) then Timers.fire(task) end
  if has_jobs(task) then return true end
  Lifecycle.finish_if_complete(task)
  return false
end
