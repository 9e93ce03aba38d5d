#!lua flags=allow-oom
-- Goes on with a sweep, oldest first, for finished steps that no unfinished step needs.
-- args: tasks, wanted, and after the first call the fields of the last `place`
-- Returns: {steps: [[id, changed], ...], place: {after, credit}}, or {} when the sweep is over.
--include receipts
--include steps
local WINDOW = 256
local KEPT = 32  -- the newest stay as they are, for contexts to show one by one
-- The pause after a sweep grows with its length, so steps that stay needed cost Redis a small, fixed share of its time.
local PAUSE, PAUSE_A_STEP = 250, 1

-- `checked_KIND` remembers how far a long list of dependants is known to have ended.
local function has_unfinished(task, id, kind)
  local step, mark = read_step(task, id), 'checked_' .. kind
  local children = members(task.key.links, kind .. '\t' .. id, 64, step[mark])
  for _, child in ipairs(children) do
    budget = budget - 0.25
    if not ENDED[read_step(task, child).status] then return true end
  end
  if #children < 64 then return false end
  edit_step(task, id)[mark] = children[64]
  return budget <= 0 or has_unfinished(task, id, kind)
end

local function is_needed(task, id)
  return members(task.key.links, 'waits\t' .. id, 1)[1] or has_unfinished(task, id, 'clear') or has_unfinished(task, id, 'hit')
end

return write_to_task(function(task)
  local state, batch = task.state, {}
  if chore_of(state) ~= 'compact' or state.stale_digests then return end
  -- A pending cascade may yet free steps, so a sweep that begins during one does not count as complete.
  local place = {after = args.after or 0, credit = args.credit or (state.jobs > 0 and -1 or state.fold_credit)}
  local from = call('ZCOUNT', task.key.unfolded, '-inf', place.after)
  local stop = math.min(from + WINDOW, state.unfolded - KEPT)
  if from >= stop then
    state.swept, state.chore_at, state.tender = place.credit, now + PAUSE + PAUSE_A_STEP * state.unfolded, nil
    return
  end
  for _, id in ipairs(call('ZRANGE', task.key.unfolded, from, stop - 1)) do
    local needed = is_needed(task, id)
    if budget <= 0 then break end
    place.after = tonumber(call('ZSCORE', task.key.unfolded, id))
    if not needed then batch[#batch + 1] = {id, read_step(task, id).changed} end
    if #batch == args.wanted then break end
  end
  return {steps = batch[1] and batch, place = place}
end)
