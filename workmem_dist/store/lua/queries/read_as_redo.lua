#!lua flags=no-writes
-- Facts as a redone step sees them, as many as fit the budget. See lib/redos.
-- args: tasks, step, facts ([{key, own}, ...]), unfinished (from the last reply)
-- Returns: the facts' rows, and JSON of the fold that is unfinished, if one is.
return Queries.read(function(task)
  local step, rows, unfinished = cjson.decode(call('HGET', task.key.steps, args.step) or '{}'), {}, args.unfinished
  step.serial = step.serial or $NEVER  -- The attempt has lost its step, and whatever it reads is thrown away.
  for _, wanted in ipairs(args.facts) do
    if budget <= 0 then break end
    local fact, value = Facts.load(task, wanted.key)
    local slot = step.serial
    if wanted.own or fact.last >= step.serial then
      local folding
      folding, slot = Redos.view(task, args.step, step, wanted.key, fact, wanted.own)
      -- If the fact is revised between two calls, the read is void, as it has the version of the first.
      unfinished = unfinished or {folding = folding, slot = slot, version = fact.version}
      fact, value = History.fold(task, wanted.key, unfinished.folding)
      if not fact then return {rows, cjson.encode(unfinished)} end
      fact.version, fact.without, slot = unfinished.version, unfinished.folding.without, unfinished.slot
    end
    fact.slot, unfinished, budget = slot, nil, budget - 0.5 - #value / $CHARACTERS_A_UNIT
    rows[#rows + 1] = cjson.encode(fact) .. '\n' .. value
  end
  return {rows, ''}
end)
