-- Keeps a task's place in its partition's queue and timetables in line with its state.
function Schedule.is_claimable(state)
  return state.status == 'running' and not (state.cancelling or state.spreading or state.exclusive)
end

-- What only a coordinator's process can do for the task, if anything.
function Schedule.chore_of(state)
  if state.fault then return nil end
  if state.status == 'promoting' or state.superseding then return 'promote' end
  if state.ended_at or state.status == 'staging' then return nil end
  if state.stale_digests then return 'compact' end
  return state.uncompacted >= $COMPACT_FROM and state.compaction_credit ~= state.swept and 'compact' or nil
end

function Schedule.expiry_of(state)
  if not state.ended_at or state.jobs > 0 or state.exclusive then return state.abandoned_at end
  local retention = state.retention or $TaskRow.retention
  if state.status == 'failed' then retention = state.retention_if_failed or $TaskRow.retention_if_failed end
  return state.ended_at + math.max(retention, $SHORTEST_RETENTION)
end

function Schedule.microseconds()
  return string.format('%s%06d', clock[1], tonumber(clock[2]))
end

-- A task stands in the queue once for each role with ready steps, and goes to the back when served.
local function requeue(task, open)
  local state = task.state
  for role, since in pairs(state.queued) do
    if not (open and state.ready[role]) or task.served[role] then
      call('ZREM', partition.queue, role .. '\t' .. since .. '\t' .. task.handle)
      state.queued[role] = nil
    end
  end
  if not open then return end
  for role in pairs(state.ready) do
    if not state.queued[role] then
      state.queued[role] = Schedule.microseconds()
      call('ZADD', partition.queue, '0', role .. '\t' .. state.queued[role] .. '\t' .. task.handle)
    end
    Wakeups.request(role, task.handle)
  end
  if state.host and state.host ~= args.holder and next(state.ready) then Wakeups.notify(state.host, task.handle) end
end

-- Puts the task at the head of the role's queue.
function Schedule.hurry(task, role)
  local queued = task.state.queued
  if queued[role] then call('ZREM', partition.queue, join(role, queued[role], task.handle)) end
  queued[role] = '0'
  call('ZADD', partition.queue, '0', join(role, '0', task.handle))
end

-- The state's field of the same name remembers each timetable's entry.
local function enter(task, timetable, at)
  if at == task.state[timetable] then return end
  if at then call('ZADD', partition[timetable], at, task.handle) else call('ZREM', partition[timetable], task.handle) end
  task.state[timetable] = at
  if timetable ~= 'jobs_due' and at and at <= now then Wakeups.request($COORDINATORS, task.handle) end
end

function Schedule.update(task)
  local state = task.state
  requeue(task, Schedule.is_claimable(state))
  local has_jobs = state.exclusive or (state.jobs > 0 and state.status ~= 'staging')
  local chore = Schedule.chore_of(state)
  if chore == 'compact' and not state.stale_digests then state.chore_at = state.chore_at or now + $COMPACT_DELAY end
  enter(task, 'jobs_due', has_jobs and now or state.timer_at)
  enter(task, 'leases_due', state.lease_at)
  enter(task, 'chore_due', chore and (state.chore_at or 0) or nil)
  enter(task, 'expiry_due', Schedule.expiry_of(state))
end

-- For a task that is gone, or whose state no longer says where it stands.
function Schedule.clear(task)
  if task.state then requeue(task, false) end
  for _, timetable in ipairs($TIMETABLES) do
    call('ZREM', partition[timetable], task.handle)
    if task.state then task.state[timetable] = nil end
  end
end
