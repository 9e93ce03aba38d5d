#!lua
-- A worker's one call: settles its finished attempts, frees their dependants and claims the next steps.
-- args: tasks, reports (see lib/commit), roles, want, holder, lease,
--   waits (wake me when there is work), confined (only the declared tasks), isolates, saves_room (see lib/claiming)
-- Returns: JSON {outcomes (by the report's number, unless 'ok'), claims, next_up, due_in},
--   then for each claim its spec and small inputs (id, result, ...), or nothing if it was lost since.
-- Events: step.*, fact.written, task.*
local token = args.lane .. ':' .. args.sequence

-- A repeat loads the tasks too, for the specs and inputs of its claims.
local function load_all()
  for index in ipairs(args.tasks) do Tasks.load(index, true) end
end

-- When a timer fires or jobs need a hand: now, by naming the task, or in so many milliseconds.
local function next_due(next_up)
  local at, handle = Tasks.loaded[1] and Tasks.loaded[1].state.jobs_due, nil
  if not args.confined then at, handle = Deadlines.earliest(partition.jobs_due) end
  if handle and at <= now then next_up[#next_up + 1] = handle end
  return at and math.max(at - now, 0)
end

-- Exclusive jobs get what is left of the budget, so that one large commit holds no other task up.
local function progress_all()
  local busy = {}
  for _, task in ipairs(Tasks.loaded) do
    if task.state.exclusive or (task.state.jobs_due or now + 1) <= now then task.unchanged = nil end
    if task.state.exclusive then busy[#busy + 1] = task elseif not task.unchanged then Tasks.guard(task, Jobs.progress) end
  end
  for _, task in ipairs(busy) do Tasks.guard(task, Jobs.progress) end
end

local claims
local reply = Calls.once(function()
  load_all()
  local outcomes, next_up = {}, nil
  for i, report in ipairs(args.reports) do
    local task = Tasks.by_handle[report.task]
    local outcome = task and Tasks.guard(task, Commit.settle, report) or {verdict = 'lost'}
    if outcome.verdict ~= 'ok' then outcomes[tostring(i)] = outcome end
  end
  progress_all()
  claims, next_up = Claiming.claim(token)
  Claiming.register(args.waits and #claims < args.want, next_up[1])
  Tasks.save_all()
  local due_in = sooner(next_due(next_up), Claiming.left_to_another and $CLAIMER_DELAY or nil)
  return {outcomes = outcomes, claims = claims[1] and claims, next_up = next_up[1] and next_up, due_in = due_in}
end)

local function spec_and_inputs(task, id)
  if not Steps.is_held(task, id, token) then return NONE end
  local found, size = {call('HGET', task.key.specs, id) or error("a step's definition is missing")}, 0
  for parent in (task.steps[id].inputs or ''):gmatch('[^\t]+') do
    local result = call('HGET', task.key.results, parent)
    size = size + (result and #result or 0)
    if result and size <= $INLINE_BYTES then
      found[#found + 1] = parent
      found[#found + 1] = result
    end
  end
  return found
end

if not claims then load_all() end
local replies = {reply}
for i, claim in ipairs(claims or cjson.decode(reply).claims or NONE) do
  local task = Tasks.by_handle[claim[1]]
  replies[i + 1] = task and Tasks.guard(task, spec_and_inputs, claim[2]) or NONE
end
Tasks.save_all()
return replies
