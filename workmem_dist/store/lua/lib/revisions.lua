-- Rewrites a fact's past: a redo replaces its step's entry in place, and a correction goes right after the wrong value.
local function adopt(fact, folded)
  fact.kind, fact.base, fact.last, fact.size = folded.kind, folded.base, folded.last, folded.size
  fact.appends, fact.author, fact.stale = folded.appends, folded.author, nil
end

-- Works a stale fact out afresh: {key, folding}.
function Revisions.refold(task, job)
  local folded, value = History.fold(task, job.key, job.folding)
  if not folded then return false end
  local fact = Facts.load(task, job.key)
  adopt(fact, folded)
  Facts.store(task, job.key, fact, value)
  return true
end

-- Swapping one increment or append for another needs no fold, however long the history is.
local function value_after(task, key, fact, value, old, write)
  local last = History.before(task, key, $NEVER, '1')[1]
  local function fits(entry) return not entry or Facts.ADDS_TO[entry.op] == fact.kind end
  if not (last and fits(last) and fits(old) and fits(write)) then
    local folded, new = History.fold(task, key, {before = $NEVER})
    if folded then
      adopt(fact, folded)
      return new
    end
    fact.stale = true
    Jobs.add_exclusive(task, {kind = 'refold', key = key, folding = {before = $NEVER}})
    return value
  end
  if old and old.op == 'increment' then
    value = Decimals.add(value, Decimals.negated(old.value))
  elseif old then
    fact.size = fact.size - old.size
    tally(fact, 'appends', -1)
  end
  if write then value = Facts.fold(fact, value, write) end
  fact.last, fact.author = last.slot, last.author
  return value
end

-- Puts `write` in the slot, or empties it. `by` is {author} for a step, and {from} for a correction.
-- Returns the fact, if that changed it.
function Revisions.revise(task, key, slot, write, by)
  local fact, value = Facts.load(task, key)
  local old, in_effect = History.at(task, key, slot), fact.stale or slot >= fact.base
  local marked = write and write.promote
  if not write and old and old.op == 'set' then marked = false end
  if in_effect and marked ~= nil then Facts.mark_for_promotion(task, key, fact, marked) end
  if (old and old.op .. old.value) == (write and write.op .. write.value) then
    if old then Facts.store(task, key, fact, value) end
    return
  end
  fact.version = fact.version + 1
  if old then
    call('ZREM', task.key.history, old.member)
    call('HSET', task.key.ledger, join($Ledger.fact, key, old.version), old.member:sub(#key + 2))
  end
  if write then History.add(task, fact, write, slot, by.author) end
  if in_effect and not fact.stale then value = value_after(task, key, fact, value, old, write) end
  Facts.store(task, key, fact, value)
  local previous = not old and History.before(task, key, slot, '1')[1]
  Reads.void(task, {key = key, version = fact.version, serial = by.author and slot or 0,
    from = by.from or (old and slot) or (previous and previous.slot) or 0,
    to = in_effect and $NEVER or History.next_assignment(task, key, slot) or fact.base})
  local was_absent = old and old.kind == 'unset' or not old and (not previous or previous.kind == 'unset')
  if write and was_absent then Reads.void_all(task, $FACT_NAMES, by.author and slot or 0) end
  Events.emit(task, 'fact.written', 'step', by.author or '', 'key', key, 'op', write and write.op or 'retract', 'version', fact.version)
  budget = budget - 2
  return fact
end
