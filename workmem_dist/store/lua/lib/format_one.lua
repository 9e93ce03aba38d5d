-- What each stored thing of format 1 becomes.
local STATE_NAMES = {turns = 'queued', unfolded = 'uncompacted', fold_credit = 'compaction_credit', steers = 'interventions', retry_at = 'timer_at'}
local STEP_NAMES = {waiting = 'pending', retry_at = 'timer_at', turn = 'ticket', updates = 'updated_key'}
local JOB_KINDS = {reopen = 'block_dependants', invalidate = 'invalidate_readers'}
local A_PAGE = 50

FormatOne.INDEXES = {waits = $Index.pending, turn = $Index.contender, read = $Index.reader}

local function renamed(row, names)
  for old, new in pairs(names) do row[new], row[old] = row[old], nil end
  return row
end

function FormatOne.state(stored)
  local state = renamed(cjson.decode(stored), STATE_NAMES)
  state.tender, state.due, state.duties = nil, nil, nil
  return cjson.encode(state)
end

local function step_of(step)
  if step.question then
    local digest, occurrence = (step.answer_field or ''):match('([^\t]+)\t(%d+)$')
    step.wait = {kind = digest and 'answer' or 'approval', key = digest and digest .. ':' .. occurrence, question = step.question}
  end
  local outcome = step.standing or step
  if outcome.skipped_for == 'replaced' and not outcome.overruled then step.dropped = outcome.error end
  step.question, step.answer_field, step.traced, step.late = nil, nil, nil, nil
  return renamed(step, STEP_NAMES)
end

function FormatOne.step(stored)
  return cjson.encode(step_of(cjson.decode(stored)))
end

-- A leading 0 in a read's version said that an effect rests on it. Any other read counts as the first attempt's.
function FormatOne.link(link)
  local index, rest = link:match('^(%a+)\t(.*)$')
  if index ~= 'read' then return join(FormatOne.INDEXES[index] or index, rest) end
  local key, slot, version, id = rest:match('^([^\t]*)\t(%d+)\t(%d+)\t(.*)$')
  return join($Index.reader, key, slot, tonumber(version), version:match('^0%d') and 0 or 1, id)
end

-- Returns the jobs that take its place.
function FormatOne.jobs(job, blobs)
  if job.kind == 'staged' then job = cjson.decode(table.concat(call('HMGET', blobs, unpack(job.fields)))) end
  local jobs = {}
  if job.kind == 'rows' and job.key ~= 'specs' then
    for i = 2, #job.rows, 2 do job.rows[i] = FormatOne[job.key == 'steps' and 'step' or 'link'](job.rows[i]) end
    budget = budget - #job.rows / 8
  elseif job.kind == 'replace' then
    for first = 1, #job.parents, 100 do
      jobs[#jobs + 1] = {kind = 'unlink_parents', step = job.step, steps = {unpack(job.parents, first, math.min(first + 99, #job.parents))}}
    end
    job.row, job.parents = step_of(job.row), nil
  end
  job.kind, job.cursor = JOB_KINDS[job.kind] or job.kind, job.kind == 'cancel' and '0' or nil
  jobs[#jobs + 1] = job
  return jobs
end

local function split_trace(task, id, trace)
  local step, reads, slots, count = Steps.edit(task, id), {}, {}, 0
  for i, link in ipairs(trace.reads or NONE) do
    local key, slot, version = link:match('^read\t([^\t]*)\t(%d+)\t(%d+)')
    reads[#reads + 1] = {key, tonumber(slot), tonumber(version)}
    if #reads == A_PAGE or i == #trace.reads then
      step.read_attempt, step.read_pages = 1, (step.read_pages or 0) + 1
      call('HSET', task.key.ledger, join($Ledger.reads, id, 1, step.read_pages), cjson.encode(reads))
      reads, budget = {}, budget - 4
    end
  end
  for key, slot in pairs(trace.writes or NONE) do
    slots[key], count = slot, count + 1
    if count == A_PAGE or not next(trace.writes, key) then
      tally(step, 'write_pages', 1)
      call('HSET', task.key.ledger, join($Ledger.writes, id, step.write_pages), cjson.encode(slots))
      slots, count, budget = {}, 0, budget - 2
    end
  end
end

function FormatOne.ledger(task, field, stored)
  local kind, id, rest = field:match('^(%a+)\t([^\t]*)\t?(.*)$')
  if kind == 'trace' then return split_trace(task, id, cjson.decode(stored)) end
  if kind == 'answer' then
    local round, digest, occurrence = rest:match('^(%d+)\t(%x+)\t(%d+)$')
    return Journal.put(task, id, Journal.name({round = round}, 'answer', digest .. ':' .. occurrence), {value = stored})
  end
  if kind ~= 'effect' then return call('HSET', task.key.ledger, field, stored) end
  local receipt, generation, key = cjson.decode(stored), rest:match('^(%d+)\t(.*)$')
  local step = Steps.edit(task, id)
  if receipt.idempotent and tonumber(generation) == (step.generation or 0) then  -- These did not count as acting.
    step.effects, step.last_effect = (step.effects or 0) + 1, step.last_effect or key
  end
  Journal.put(task, id, Journal.name({generation = generation}, 'effect', key), {idempotent = receipt.idempotent, value = receipt.result})
end

-- Chunks were of one size and named by their place. They keep their names, and get a list of them.
function FormatOne.chunk(task, field, chunk, old_blobs)
  call('HSET', task.key.blobs, field, chunk)
  local sha, names = field:match('^(%x+):0$'), {}
  while sha do
    local name = sha .. ':' .. #names * 131072
    if call('HEXISTS', task.key.blobs, name) + call('HEXISTS', old_blobs, name) == 0 then
      return call('HSET', task.key.blobs, sha, table.concat(names, ' '))
    end
    names[#names + 1] = name
  end
end

function FormatOne.entry(task, member)
  call('ZADD', task.key.history, '0', member)
  local key, slot = member:match('^([^\t]*)\t(%d+)\t%a+\t%a+\t%d+\t\t')
  if not key then return end
  local fact, value = Facts.load(task, key)
  fact.outside = math.max(fact.outside or 0, tonumber(slot))
  call('HSET', task.key.facts, key, cjson.encode(fact) .. '\n' .. value)
end
