#!lua flags=allow-oom
-- Goes on with a sweep, oldest first, for finished steps that no unfinished step needs.
-- args: tasks, wanted, and after the first call the last `place`
-- Returns: {steps: [{step, changed}, ...], place: {after, credit}}, or {} when the sweep is over.
local WINDOW = 256
local KEPT = 32  -- the newest stay as they are, for contexts to show one by one
-- The pause after a sweep grows with its length, so steps that stay needed cost Redis a small, fixed share of its time.
local PAUSE, PAUSE_A_STEP = 250, 1

-- The step's `mark` remembers how far a long list of dependants is known to have ended.
local function has_unfinished(task, id, index, mark)
  local children = members(task.key.links, join(index, id), 64, Steps.read(task, id)[mark])
  for _, child in ipairs(children) do
    budget = budget - 0.25
    if not Steps.ENDED[Steps.read(task, child).status] then return true end
  end
  if #children < 64 then return false end
  Steps.edit(task, id)[mark] = children[64]
  return budget <= 0 or has_unfinished(task, id, index, mark)
end

local function is_needed(task, id)
  return Links.first(task, $Index.pending, id) or has_unfinished(task, id, $Index.clear, 'checked_clear')
    or has_unfinished(task, id, $Index.hit, 'checked_hit')
end

return Calls.write(function(task)
  local state, batch = task.state, {}
  if not Compaction.is_due(task) or state.stale_digests then return end
  -- Pending jobs may yet free steps, so a sweep that begins during them does not count as complete.
  local place = args.place or {after = 0, credit = state.jobs > 0 and -1 or state.compaction_credit}
  local from = call('ZCOUNT', task.key.uncompacted, '-inf', place.after)
  local stop = math.min(from + WINDOW, state.uncompacted - KEPT)
  if from >= stop then
    state.swept, state.chore_at, state.chore_holder = place.credit, now + PAUSE + PAUSE_A_STEP * state.uncompacted, nil
    return
  end
  for _, id in ipairs(call('ZRANGE', task.key.uncompacted, from, stop - 1)) do
    local needed = is_needed(task, id)
    if budget <= 0 then break end
    place.after = tonumber(call('ZSCORE', task.key.uncompacted, id))
    if not needed then batch[#batch + 1] = {step = id, changed = Steps.read(task, id).changed} end
    if #batch == args.wanted then break end
  end
  return {steps = batch[1] and batch, place = place}
end)
