-- Chooses steps for a worker: tasks take turns, and within a task the best rank goes first.
--include steps
local ALONE_AFTER_LOSSES = 2
local left_to_seeker = false

-- The tasks with steps for these roles, longest unserved first. One that the caller did not declare has no `task`.
local function line_up()
  local line, listed = {}, {}
  for _, task in ipairs(tasks) do
    local place = {task = task, handle = task.handle, ready = 0, share = 0}
    for _, role in ipairs(claimable(task) and args.roles or NONE) do
      if task.state.ready[role] then
        local turn = not task.served[role] and task.state.turns[role] or turn_now()
        place.ready, place.turn = place.ready + task.state.ready[role], place.turn and place.turn < turn and place.turn or turn
      end
    end
    if place.turn then line[#line + 1] = place end
    listed[task.handle] = true
  end
  for _, role in ipairs(args.confined and NONE or args.roles) do
    local queued = members(partition.queue, role, args.want + #line + 1)
    if queued[1] and args.waits and other_seeker(role) then queued, left_to_seeker = NONE, true end
    for _, entry in ipairs(queued) do
      local turn, handle = entry:match('^(%d+)\t(.*)$')
      if not listed[handle] then
        listed[handle] = true
        line[#line + 1] = {handle = handle, role = role, turn = turn, ready = args.saves_room and 1 or 0, share = 0}
      end
    end
  end
  table.sort(line, function(a, b) return a.turn < b.turn end)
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

-- Returns false once it has reserved a step that must run alone, after which the worker gets no more.
local function claim_from(task, count, token, claims)
  local best, taken, alone = best_ready(task, count), {}, false
  for i = 1, count do
    local id = best[i]:match('\t(.*)')
    local step = edit_step(task, id)
    alone = args.isolates and (step.lost or 0) >= ALONE_AFTER_LOSSES or false
    taken[i], task.served[step.role] = step.role .. '\t' .. best[i], true
    tally(task.state.ready, step.role, -1)
    tally(step, 'attempts', 1)
    set_status(task, step, 'running')
    step.token, step.holder, step.reserved, step.basis = token, args.holder, alone or nil, task.state.clock
    if not alone then start_clock(step) end
    lease_until(task, id, step, now + args.lease)
    emit(task, 'step.started', 'step', id, 'attempt', step.attempts, 'role', step.role, 'worker', args.holder)
    claims[#claims + 1] = {task.handle, id, step.attempts, alone, step.serial or 0, task.state.traceparent or ''}
    if alone then break end
  end
  call('ZREM', task.key.ready, unpack(taken))
  task.unchanged = nil
  return not alone
end

-- Returns the claims, and the handles of the tasks that are next in line.
local function claim_steps(token)
  local line, claims, next_up, open = line_up(), {}, {}, true
  deal(line)
  for _, place in ipairs(line) do
    if place.task and place.share > 0 and open then open = claim_from(place.task, place.share, token, claims) end
  end
  for _, place in ipairs(line) do
    if #next_up <= args.want and (not place.task or place.share < place.ready) then next_up[#next_up + 1] = place.handle end
    if #claims == args.want or not open then
      if place.role then roles_to_wake[place.role] = place.handle end
      for role in pairs(place.task and place.task.state.ready or NONE) do roles_to_wake[role] = place.handle end
    end
  end
  return claims, next_up
end
