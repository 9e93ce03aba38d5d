-- The frames that the scripts' bodies run in. Each returns the reply as JSON.

local function has_text(reply)
  for _, value in pairs(reply) do
    if type(value) == 'string' or type(value) == 'table' then return true end
  end
end

-- A kept reply that may quote a task's data names the task, so that erasure finds it.
local function attributed(reply)
  if reply.outcomes then
    for number, outcome in pairs(reply.outcomes) do outcome.about = outcome.detail and args.reports[tonumber(number)].task end
  elseif has_text(reply) then
    reply.about = reply.existing or Tasks.loaded[1] and Tasks.loaded[1].handle
  end
  return reply
end

-- Makes a write safe to repeat. A caller numbers its calls on a lane, one at a time, and the lane keeps the last
-- reply. A repeat gets that reply; a straggler with an older number changes nothing.
function Calls.once(write)
  local last = call('HGET', partition.replies, args.lane)
  if last then
    local sequence, reply = last:match('^(%d+) (.*)$')
    if tonumber(sequence) >= args.sequence then return reply end
  else
    for _, lane in ipairs(Deadlines.passed(partition.lanes, 8)) do
      call('ZREM', partition.lanes, lane)
      call('HDEL', partition.replies, lane)
    end
  end
  local reply = cjson.encode(attributed(write() or NONE))
  Tasks.save_all()
  call('HSET', partition.replies, args.lane, args.sequence .. ' ' .. reply)
  call('ZADD', partition.lanes, now + $LANE_LIFE, args.lane)
  return reply
end

local function when_free(task, write)
  -- A step that is missing may be among those that an edit is still storing.
  if task.state.exclusive or (task.state.spreading and args.step and not Steps.read(task, args.step)) then
    Jobs.progress(task)
    return refuse('busy')
  end
  if args.token and not Steps.is_held(task, args.step, args.token) then return refuse('lost') end
  local step = args.step and Steps.read(task, args.step)
  if args.step and not step then return refuse('missing', "task '" .. task.id .. "' has no step '" .. args.step .. "'") end
  return write(task, step) or NONE
end

-- `write(task, step)` changes the one declared task. With args.token, only the attempt that holds args.step may.
function Calls.write(write)
  return Calls.once(function()
    local task = Tasks.load(1)
    if not task then return refuse(args.token and 'lost' or 'gone') end
    return Tasks.guard(task, when_free, write) or Faults.refusal(task)
  end)
end

-- An operator's change to a step, a fact or the plan. Returns {pending}: whether jobs remain.
function Calls.steer(change)
  return Calls.write(function(task, step)
    if task.state.fault then return Faults.refusal(task) end
    if task.state.cancelling then return refuse('conflict', "task '" .. task.id .. "' was cancelled") end
    tally(task.state, 'interventions', 1)
    return change(task, step and Steps.edit(task, args.step)) or {pending = Jobs.progress(task)}
  end)
end

-- An operator's word on a whole task. Returns {applied, pending}; it is not applied once the work is over.
function Calls.control(change)
  return Calls.write(function(task)
    if Tasks.is_over(task) then return {applied = false} end
    if not task.state.cancelling then change(task) end
    return {applied = true, pending = Jobs.progress(task)}
  end)
end

-- Does what a timetable says is due. It all follows from stored state, so a repeat needs no lane.
function Calls.due(duty)
  local task = Tasks.load(1)
  if not task then
    Schedule.clear(Declared.task(1))
    return '{}'
  end
  local reply = Tasks.guard(task, task.state.exclusive and function() return {pending = Jobs.progress(task)} end or duty)
  Tasks.save_all()
  return cjson.encode(reply or NONE)
end
