#!lua
-- A worker's one call: settles its finished attempts, frees their dependants and claims the next steps.
-- args: tasks, reports (see lib/settle), roles, want, holder, lease,
--   waits (wake me when there is work), confined (only the declared tasks), isolates, saves_room (see lib/claim)
-- Returns: JSON {outcomes, claims, next_up, due_in}, then for each claim its spec and small inputs
--   (id, result, ...), or nothing if it was lost since.
-- Events: step.*, fact.written, task.*
--include receipts
--include cascade
--include settle
--include claim
local INLINE_BYTES = 16384
local token = args.lane .. ':' .. args.sequence

for index in ipairs(args.tasks) do load_task(index) end

local function register(has_room, comes_back)
  for _, role in ipairs(args.confined and NONE or args.roles) do
    local member = role .. '\t' .. args.holder
    if has_room and not comes_back then
      call('ZADD', partition.idle, '0', member)
    else
      call('ZREM', partition.idle, member)
      if not other_seeker(role) then
        if has_room then make_seeker(role, args.holder) else call('HDEL', partition.pulse, 'seeker\t' .. role) end
      end
    end
  end
end

-- When a backoff ends or a cascade needs a hand: now, by naming the task, or in so many milliseconds.
local function next_due(next_up)
  if args.confined then return tasks[1] and tasks[1].state.due and math.max(tasks[1].state.due - now, 0) end
  local first = call('ZRANGE', partition.due, '0', '0', 'WITHSCORES')
  if not first[1] then return nil end
  if tonumber(first[2]) <= now then next_up[#next_up + 1] = first[1] end
  return math.max(first[2] - now, 0)
end

local claims
local reply = with_receipt(function()
  local outcomes, next_up = {}, nil
  for i, report in ipairs(args.reports) do outcomes[i] = settle(report) end
  for _, task in ipairs(tasks) do
    task.unchanged = not next(task.changed_steps) and (task.state.due or now + 1) > now
    if not task.unchanged then progress(task) end
  end
  claims, next_up = claim_steps(token)
  register(args.waits and #claims < args.want, next_up[1])
  save_all()
  local due_in = sooner(next_due(next_up), left_to_seeker and SEEKS_FOR or nil)
  return {outcomes = outcomes[1] and outcomes, claims = claims[1] and claims, next_up = next_up[1] and next_up, due_in = due_in}
end)

local function small_inputs(task, step, into)
  local size = 0
  for parent in (step.inputs or ''):gmatch('[^\t]+') do
    local result = call('HGET', task.key.results, parent)
    size = size + (result and #result or 0)
    if result and size <= INLINE_BYTES then
      into[#into + 1] = parent
      into[#into + 1] = result
    end
  end
  return into
end

local replies = {reply}
for i, claim in ipairs(claims or cjson.decode(reply).claims or {}) do
  local task, id = task_by_handle[claim[1]], claim[2]
  replies[i + 1] = holds(task, id, token) and small_inputs(task, task.steps[id], {call('HGET', task.key.specs, id)}) or {}
end
return replies
