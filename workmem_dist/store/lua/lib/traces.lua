-- What each step read and wrote, so that a correction can find it and a redo can replace it.
-- A trace, in the ledger, is {reads: [link, ...], writes: {key: slot}}.
--include history
local RESULT = '\1'  -- before a step's id, to record a read of its result as that of a fact

local function load_trace(task, id, step)
  return step.traced and cjson.decode(call('HGET', task.key.ledger, 'trace\t' .. id)) or {}
end

-- Takes the step's old reads out of the index and puts these in. Without `writes`, its old writes stay on record.
local function save_trace(task, id, step, reads, writes)
  if not (step.traced or reads or (writes and next(writes))) then return end
  local trace, links = load_trace(task, id, step), {}
  for _, member in ipairs(trace.reads or {}) do unlink(task, member) end
  for i, read in ipairs(reads or {}) do
    links[i] = string.format('read\t%s\t%012d\t%d\t%s', read[1], read[2], read[3], id)
    link(task, links[i])
  end
  budget = budget - #links / 8
  step.traced = true
  call('HSET', task.key.ledger, 'trace\t' .. id, cjson.encode({reads = links[1] and links, writes = writes or trace.writes}))
end

-- Takes back the step's earlier writes, but for those in the slots that `kept` gives by key.
local function retract_writes(task, id, step, kept)
  for key, slot in pairs(load_trace(task, id, step).writes or {}) do
    if kept[key] ~= slot then revise(task, key, slot, nil, {author = id}) end
  end
end

-- Gives the step a new result, or none. Returns whether that changed anything; the old one stays in the ledger.
local function replace_result(task, id, step, result)
  local old = step.serial and call('HGET', task.key.results, id) or nil
  if old == result then return false end
  if result then call('HSET', task.key.results, id, result) else call('HDEL', task.key.results, id) end
  if old then
    tally(step, 'earlier', 1)
    call('HSET', task.key.ledger, 'result\t' .. id .. '\t' .. step.earlier, old)
    void_reads(task, RESULT .. id, tick(task), 0, NEVER, step.serial, step.late)
  end
  return true
end

-- For a step that had succeeded and now ends otherwise.
local function retract(task, id, step)
  retract_writes(task, id, step, {})
  if step.traced then
    call('HSET', task.key.ledger, 'trace\t' .. id, cjson.encode({reads = load_trace(task, id, step).reads}))
  end
  replace_result(task, id, step, nil)
  unlink(task, 'promote\tstep\t' .. id)
  if step.planner then add_job(task, {kind = 'retire_added', step = id}) end
  step.serial = nil
end
