-- Loads the declared tasks and their steps, and writes back what changed.
-- KEYS holds the partition's keys, then one group for each handle in args.tasks.
--include base
local MONITOR_LENGTH = '100000'
local COORDINATORS = ''  -- the role under which coordinators wait
local SEEKS_FOR = 5
local FOLD_THRESHOLD = 64
local FOLD_DELAY = 250  -- a task that is about to end needs no digests
local SHORTEST_RETENTION = 1000  -- lets those who wait for a task read its outcome

local tasks, task_by_handle, roles_to_wake = {}, {}, {}

local function adopt(index, state)
  local offset = PARTITION_KEY_COUNT + (index - 1) * TASK_KEY_COUNT
  local handle = args.tasks[index]
  local task = {key = TASK_KEYS, handle = handle, id = handle:match('^(.*):'), state = state,
    steps = {}, changed_steps = {}, new_jobs = {}, served = {}}
  tasks[#tasks + 1], task_by_handle[handle] = task, task
  return task
end

local function load_task(index)
  local state = call('HGET', KEYS[PARTITION_KEY_COUNT + (index - 1) * TASK_KEY_COUNT + 1], 'state')
  return state and adopt(index, cjson.decode(state)) or nil
end

local function read_step(task, id)
  local step = task.steps[id]
  if not step then
    local stored = call('HGET', task.key.steps, id)
    step = stored and cjson.decode(stored) or nil
    task.steps[id] = step
  end
  return step
end

local function edit_step(task, id)
  local step = read_step(task, id)
  task.changed_steps[id] = step
  return step
end

local function holds(task, id, token)
  local step = task and not task.state.cancelling and read_step(task, id)
  return step and step.status == 'running' and step.token == token
end

-- A count that is absent at zero.
local function tally(counts, name, by)
  local count = (counts[name] or 0) + by
  counts[name] = count ~= 0 and count or nil
end

-- The task's logical clock. It counts in hundreds, to leave slots for what must go right after a write.
local function tick(task)
  task.state.clock = task.state.clock + 100
  return task.state.clock
end

local function link(task, member) call('ZADD', task.key.links, '0', member) end
local function unlink(task, member) return call('ZREM', task.key.links, member) == 1 end

local function announce(task, kind, ...)
  call('XADD', partition.monitor, 'MAXLEN', '~', MONITOR_LENGTH, '*', 'type', kind, 'task', task.id, ...)
end

local function emit(task, kind, ...)
  call('XADD', task.key.events, '*', 'type', kind, ...)
  announce(task, kind, ...)
end

-- `detail` may quote users' data, so it stays out of the monitor stream.
local function emit_detailed(task, kind, detail, ...)
  call('XADD', task.key.events, '*', 'type', kind, 'detail', detail, ...)
  announce(task, kind, ...)
end

local function claimable(task)
  return task.state.status == 'running' and not task.state.cancelling and not task.state.spreading
end

-- What only a coordinator's process can do for the task, if anything.
local function chore_of(state)
  if state.status == 'promoting' or state.superseding then return 'promote' end
  if state.ended_at or state.status == 'staging' then return nil end
  if state.stale_digests then return 'compact' end
  -- `fold_credit` grows when a step ends, and `swept` is where it stood when the last complete sweep began.
  return state.unfolded >= FOLD_THRESHOLD and state.fold_credit ~= state.swept and 'compact' or nil
end

local function expiry_of(state)
  if not state.ended_at or state.jobs > 0 then return state.abandoned_at end
  local retention = state.status == 'failed' and state.retention_if_failed or state.retention
  return state.ended_at + math.max(retention, SHORTEST_RETENTION)
end

local function sooner(a, b)
  return a and b and math.min(a, b) or a or b
end

local function schedule(task, name, at)
  if at == task.state[name] then return end
  if at then call('ZADD', partition[name], at, task.handle) else call('ZREM', partition[name], task.handle) end
  task.state[name] = at
  if name == 'duties' and at and at <= now then roles_to_wake[COORDINATORS] = task.handle end
end

local function turn_now()
  return string.format('%s%06d', clock[1], tonumber(clock[2]))
end

-- A task stands in the partition's queue once for each role with ready steps, and goes to the back when served.
local function requeue(task, open)
  local state = task.state
  for role, turn in pairs(state.turns) do
    if not (open and state.ready[role]) or task.served[role] then
      call('ZREM', partition.queue, role .. '\t' .. turn .. '\t' .. task.handle)
      state.turns[role] = nil
    end
  end
  if not open then return end
  for role in pairs(state.ready) do
    if not state.turns[role] then
      state.turns[role] = turn_now()
      call('ZADD', partition.queue, '0', role .. '\t' .. state.turns[role] .. '\t' .. task.handle)
    end
    roles_to_wake[role] = task.handle
  end
  if state.host and state.host ~= args.holder and next(state.ready) then signal('to:' .. state.host, task.handle) end
end

local function save(task)
  local state, rows = task.state, {}
  for id, step in pairs(task.changed_steps) do
    rows[#rows + 1] = id
    rows[#rows + 1] = cjson.encode(step)
  end
  if rows[1] then call('HSET', task.key.steps, unpack(rows)) end
  for _, job in ipairs(task.new_jobs) do state.jobs = call('RPUSH', task.key.jobs, cjson.encode(job)) end
  requeue(task, claimable(task))
  schedule(task, 'due', state.jobs > 0 and state.status ~= 'staging' and now or state.retry_at)
  local chore = chore_of(state)
  if chore == 'compact' and not state.stale_digests then state.chore_at = state.chore_at or now + FOLD_DELAY end
  local chore_at = chore and (state.chore_at or 0) or nil
  schedule(task, 'duties', sooner(sooner(state.lease_at, chore_at), expiry_of(state)))
  call('HSET', task.key.task, 'state', cjson.encode(state))
end

-- A role's seeker has free slots and is about to call. Leaving new work to it makes fewer and fuller calls.
local function other_seeker(role)
  local since, holder = (call('HGET', partition.pulse, 'seeker\t' .. role) or ''):match('^(%d+) (.*)$')
  return holder and holder ~= args.holder and math.abs(now - since) < SEEKS_FOR and holder
end

local function make_seeker(role, holder)
  call('HSET', partition.pulse, 'seeker\t' .. role, string.format('%.0f %s', now, holder))
end

-- Rouses one idle worker. On a cluster PUBLISH counts only local listeners, so silence proves nothing there.
local function wake(role, handle)
  local seeker = other_seeker(role)
  if seeker and signal('to:' .. seeker, handle) then return end
  for _ = 1, 16 do
    local holder = members(partition.idle, role, '1')[1]
    if not holder then return end
    call('ZREM', partition.idle, role .. '\t' .. holder)
    if signal('to:' .. holder, handle) or args.clustered then return make_seeker(role, holder) end
  end
end

local function save_all()
  for _, task in ipairs(tasks) do
    if not task.unchanged then save(task) end
    task.unchanged = true
  end
  for role, handle in pairs(roles_to_wake) do wake(role, handle) end
  roles_to_wake = {}
end
