-- Chooses steps for a worker: tasks take turns, and within a task the best rank goes first.
local function declared_in_line(line)
  for _, task in ipairs(Tasks.loaded) do
    local place = {task = task, handle = task.handle, ready = 0, share = 0}
    for _, role in ipairs(Schedule.is_claimable(task.state) and args.roles or NONE) do
      if task.state.ready[role] then
        local since = not task.served[role] and task.state.queued[role] or Schedule.microseconds()
        place.ready, place.since = place.ready + task.state.ready[role], place.since and place.since < since and place.since or since
      end
    end
    if place.since then line[#line + 1] = place end
  end
end

-- The tasks with steps for these roles, longest unserved first. One that the caller did not declare has no `task`.
local function line_up()
  local line, declared, listed = {}, {}, {}
  declared_in_line(line)
  for _, handle in ipairs(args.tasks) do declared[handle] = true end
  for _, role in ipairs(args.confined and NONE or args.roles) do
    local queued = members(partition.queue, role, args.want + #line + 1)
    if queued[1] and args.waits and Wakeups.other_claimer(role) then queued, Claiming.left_to_another = NONE, true end
    for _, entry in ipairs(queued) do
      local since, handle = entry:match('^(%d+)\t(.*)$')
      local task = Tasks.by_handle[handle]
      if declared[handle] and not (task and task.state.queued[role] == since) then
        call('ZREM', partition.queue, join(role, entry))  -- Left behind by a task that lost its state.
      elseif not declared[handle] and not listed[handle] then
        listed[handle] = true
        line[#line + 1] = {handle = handle, role = role, since = since, ready = args.saves_room and 1 or 0, share = 0}
      end
    end
  end
  table.sort(line, function(a, b) return a.since < b.since end)
  return line
end

-- Deals the slots out one by one. An undeclared task's slot stays free, for the caller to come back with its keys.
local function deal(line)
  local room, dealt = args.want, true
  while room > 0 and dealt do
    dealt = false
    for _, place in ipairs(line) do
      if room > 0 and place.share < place.ready then place.share, room, dealt = place.share + 1, room - 1, true end
    end
  end
end

local function best_ready(task, count)
  local best, lists = {}, 0
  for _, role in ipairs(args.roles) do
    if task.state.ready[role] then
      for _, entry in ipairs(members(task.key.ready, role, count)) do best[#best + 1] = entry end
      lists = lists + 1
    end
  end
  if lists > 1 then table.sort(best) end
  return best
end

-- The fields of `Grant` in store/advance.py, in order. Most claims need only the first three.
local function claim_of(task, id, step)
  local traceparent = task.state.traceparent
  if not (step.reserved or step.standing or step.entries or traceparent) then return {task.handle, id, step.attempts} end
  return {task.handle, id, step.attempts, step.reserved or false, step.serial or 0, step.entries or 0, step.write_pages or 0,
    traceparent or '', step.standing ~= nil}
end

-- Stops at a step that must run alone, which it only reserves.
local function claim_from(task, count, token)
  local best, taken, claims = best_ready(task, count), {}, {}
  for i = 1, count do
    local id = best[i]:match('\t(.*)')
    local step = Steps.edit(task, id)
    local alone = args.isolates and (step.lost or 0) >= $ALONE_AFTER_LOSSES or nil
    taken[i], task.served[step.role] = step.role .. '\t' .. best[i], true
    tally(task.state.ready, step.role, -1)
    tally(step, 'attempts', 1)
    Steps.set_status(task, step, 'running')
    step.token, step.holder, step.reserved, step.basis = token, args.holder, alone, task.state.clock
    if not alone then Steps.start_clock(step) end
    Steps.lease_until(task, id, step, now + args.lease)
    Events.emit(task, 'step.started', 'step', id, 'attempt', step.attempts == 1 and '1' or step.attempts, 'role', step.role, 'worker', args.holder)
    claims[i] = claim_of(task, id, step)
    if alone then break end
  end
  call('ZREM', task.key.ready, unpack(taken))
  task.unchanged = nil
  return claims
end

-- Returns the claims, and the handles of the tasks that are next in line.
function Claiming.claim(token)
  local line, claims, next_up, open = line_up(), {}, {}, true
  deal(line)
  for _, place in ipairs(line) do
    for _, claim in ipairs(open and place.task and place.share > 0 and Tasks.guard(place.task, claim_from, place.share, token) or NONE) do
      claims[#claims + 1], open = claim, not claim[4]
    end
  end
  for _, place in ipairs(line) do
    if #next_up <= args.want and (not place.task or place.share < place.ready) then next_up[#next_up + 1] = place.handle end
    if #claims == args.want or not open then
      if place.role then Wakeups.request(place.role, place.handle) end
      for role in pairs(place.task and place.task.state.ready or NONE) do Wakeups.request(role, place.handle) end
    end
  end
  return claims, next_up
end

-- A worker with room waits to be woken, unless it is about to come back.
function Claiming.register(has_room, comes_back)
  for _, role in ipairs(args.confined and NONE or args.roles) do
    local member = role .. '\t' .. args.holder
    if has_room and not comes_back then
      call('ZADD', partition.idle, '0', member)
    else
      call('ZREM', partition.idle, member)
      if not Wakeups.other_claimer(role) then Wakeups.set_claimer(role, has_room and args.holder) end
    end
  end
end
