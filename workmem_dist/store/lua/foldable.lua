#!lua flags=allow-oom
-- Looks for a batch of finished steps that no unfinished step needs, going round the unfolded steps in windows.
-- args: tasks, size. Returns: {steps: [[id, changed], ...]}, or {} if this window has no full batch.
--include receipts
--include steps
local WINDOW, PAUSE = 256, 250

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
  if chore_of(state) ~= 'compact' then return end
  -- The newest stay as they are, for contexts to show one by one.
  local older = state.unfolded - FOLD_THRESHOLD + args.size
  local from = (state.fold_cursor or 0) + args.size <= older and state.fold_cursor or 0
  for _, id in ipairs(call('ZRANGE', task.key.unfolded, from, math.min(from + WINDOW, older) - 1)) do
    if budget > 0 and not is_needed(task, id) then batch[#batch + 1] = {id, read_step(task, id).changed} end
    if #batch == args.size then return {steps = batch} end
  end
  state.fold_cursor, state.chore_at, state.tender = from + WINDOW, now + PAUSE, nil
  state.fold_credit = math.max(math.min(state.fold_credit, 2 * state.unfolded) - WINDOW, 0)
end)
