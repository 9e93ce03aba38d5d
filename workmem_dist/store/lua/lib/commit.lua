-- How a report lands: its pages are all checked, then all applied, and then the step moves on.
-- A report is {step, token, kind, ...}, and one of the kind 'add_steps', an operator's, has no step.
-- Each part returns an outcome, {verdict, detail}, to end the commit. `commit` is what the parts share.
local OK = {verdict = 'ok'}
local FINISH = {}

local function objection(task, step, report, page)
  local void = step and (step.overtaken and 'something behind its effects or notes' or page.reads and Reads.first_void(task, step, page.reads))
  if void then return {verdict = 'conflict', detail = void} end
  local outcome = page.writes and Writes.objection(task, report.step, step, page.writes)
  if outcome and outcome.verdict == 'conflict' then return outcome end
  if report.edit and Plan.is_outdated(task, report.edit, page.targets) then return {verdict = 'stale'} end
  for _, request in ipairs(page.redos or NONE) do
    local reason = not outcome and Reopening.objection(task, request.step)
    outcome, budget = reason and {verdict = 'invalid', detail = reason} or outcome, budget - 0.25
  end
  return outcome
end

-- After a conflict the step runs again. After any other objection the attempt still holds it.
function Commit.check(task, step, report, page)
  local outcome = objection(task, step, report, page)
  if not outcome then return nil end
  if not step then
    Uploads.close(task, report.upload, false)
  elseif outcome.verdict ~= 'conflict' then
    Uploads.close_for_step(task, step, false)
  elseif outcome.contested then
    Contention.lose(task, report.step, step, outcome.detail)
  else
    Reopening.correct(task, report.step, step)
  end
  return {verdict = outcome.verdict, detail = outcome.detail}
end

-- Settles what the report comes to, once nothing can object to it.
function Commit.begin(task, step, report)
  local kind = report.kind
  if report.sends_back then
    -- Rounds are counted since an operator last stepped in.
    if step.rounds_since ~= task.state.interventions then step.rounds = nil end
    if (step.rounds or 0) >= $MAX_ROUNDS then kind = 'give_up' end
  end
  return {kind = kind, slot = kind == 'complete' and Tasks.tick(task) or nil,
    keeps_reads = kind ~= 'release' and (kind ~= 'fail' or Retries.is_last(step, report))}
end

function Commit.apply(task, step, report, page, commit)
  local id = report.step
  if page.reads and commit.keeps_reads then
    tally(commit, 'read_pages', 1)
    Reads.add_page(task, id, step, page.reads, commit.read_pages)
  end
  if commit.kind == 'give_up' then return end
  if page.writes then Writes.apply_page(task, id, step, page.writes, commit) end
  for _, constraint in ipairs(page.constraints or NONE) do
    Constraints.write_as(task, id, step, constraint, commit)
    Events.emit(task, 'task.constrained', 'step', id)
  end
  if report.edit then Plan.apply(task, page) end
  for _, request in ipairs(page.redos or NONE) do
    request.kind, request.by, task.state.spreading, budget = 'send_back', id, true, budget - 0.5
    Jobs.add(task, request)
  end
end

-- {result, edit, sends_back}
function FINISH.complete(task, id, step, report, commit)
  step.write_pages, step.updated_key = commit.write_pages, commit.updated_key
  if report.edit then Plan.publish(task, report.edit, id) elseif step.planner then Jobs.add(task, {kind = 'retire_added', step = id}) end
  if report.edit and step.standing then Jobs.add(task, {kind = 'follow_planner', step = id}) end
  if step.constrained or commit.constrained then Constraints.replace_earlier(task, id, step, commit) end
  if step.promote then Links.add(task, $Index.promote, 'step', id) elseif step.serial then Links.remove(task, $Index.promote, 'step', id) end
  local has_new_result = Results.replace(task, id, step, report.result)
  -- Its serial orders the step among the others for good: a redo sees only what those before it wrote.
  step.serial, step.error, step.planner = step.serial or commit.slot, nil, report.edit and true
  Steps.finish(task, id, step, 'succeeded', has_new_result)
  -- A critic that depends on what it sent back judges again, even if that comes out the same.
  step.sent_back = report.sends_back and true
  if report.sends_back then step.rounds, step.rounds_since = (step.rounds or 0) + 1, task.state.interventions end
end

function FINISH.give_up(task, id, step, report)
  step.error = "step '" .. id .. "' sent step '" .. report.sends_back .. "' back " .. $MAX_ROUNDS .. ' times, which is the cap on rounds'
  Steps.finish(task, id, step, 'failed')
end

-- {error, permanent, delay, jitter, free}
function FINISH.fail(task, id, step, report)
  Retries.fail_attempt(task, id, step, report)
end

-- {wait, edit}. The edit starts its children.
function FINISH.wait(task, id, step, report)
  if report.edit then Plan.publish(task, report.edit, id) end
  task.state.lease_at = Deadlines.earliest(task.key.leases)  -- So that a task which only waits costs no check.
  Waits.park(task, id, step, report.wait)
end

function FINISH.release(task, id, step)
  Steps.hand_back(task, id, step, 'step.released')
end

function Commit.finish(task, step, report, commit)
  if not step then
    Plan.publish(task, report.edit)
    Uploads.close(task, report.upload, true)
    return OK
  end
  local id = report.step
  if step.upload then Uploads.close_for_step(task, step, commit.kind ~= 'give_up') end
  if commit.keeps_reads and (commit.read_pages or step.read_pages) then Reads.replace_earlier(task, id, step, commit.read_pages) end
  if commit.keeps_reads and step.read_place then step.read_place = nil end
  Steps.dequeue(task, id, step)
  FINISH[commit.kind](task, id, step, report, commit)
  if step.pending then Reopening.block(task, id, step) end
  return OK
end

-- A report with `pages` has uploaded them, and any other brings its one `page` along.
function Commit.run(task, step, report)
  if report.pages then return PagedCommit.start(task, report) end
  local page = report.page or NONE
  local outcome = Commit.check(task, step, report, page)
  if outcome then return outcome end
  local commit = Commit.begin(task, step, report)
  Commit.apply(task, step, report, page, commit)
  return Commit.finish(task, step, report, commit)
end

-- An attempt's report. While the task is busy, or this call is full, it has to be sent again.
function Commit.settle(task, report)
  if not Jobs.may_go_on(task) then return {verdict = 'busy'} end
  task.unchanged = nil
  local outcome = report.pages and PagedCommit.collect(task, report)
  if outcome then return outcome end
  if not Steps.is_held(task, report.step, report.token) then
    local step = Steps.read(task, report.step)
    local landed = step and report.kind == 'complete' and step.status == 'succeeded' and step.token == report.token
    return landed and OK or {verdict = 'lost'}
  end
  local step = Steps.edit(task, report.step)
  task.served[step.role] = true
  if step.spawned and step.spawned.race and Children.has_lost(task, report.step, step) then return {verdict = 'lost'} end
  return Commit.run(task, step, report)
end
