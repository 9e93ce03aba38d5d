-- A fact is stored as a JSON header, a newline and its value, and each write is an entry in its history.
-- A counter's value is its total. A list's value is the last one set; its later items are in the history alone.
local EMPTY = {increment = '0', append = '[]'}

-- The kind of fact that each of these operations adds to. Any other operation assigns.
Facts.ADDS_TO = {increment = 'number', append = 'list'}

function Facts.unset()
  return {version = 0, base = 0, last = 0, size = 0, kind = 'unset'}, ''
end

function Facts.load(task, key)
  local stored = call('HGET', task.key.facts, key)
  if not stored then return Facts.unset() end
  local split = stored:find('\n', 1, true)
  return cjson.decode(stored:sub(1, split - 1)), stored:sub(split + 1)
end

function Facts.store(task, key, fact, value)
  call('HSET', task.key.facts, key, cjson.encode(fact) .. '\n' .. value)
  call('ZADD', task.key.fact_order, fact.last, key)
  budget = budget - 1 - #value / $CHARACTERS_A_UNIT
end

function Facts.is_outdated(fact, write)
  return write.expect and write.expect ~= fact.version and not (write.expect == 0 and fact.kind == 'unset')
end

-- Why the write cannot apply to this fact, if it cannot.
function Facts.objection(fact, value, write)
  local needed = Facts.ADDS_TO[write.op]
  if not needed or fact.kind == 'unset' then return nil end
  if fact.kind ~= needed then return 'cannot ' .. write.op .. " fact '" .. write.key .. "': it is not a " .. needed end
  if needed == 'list' and fact.size + write.size > $MAX_BYTES then
    return "cannot append to fact '" .. write.key .. "': it would pass the limit of " .. $MAX_BYTES / 2 ^ 20 .. ' MiB a value'
  end
  -- No float overflows with under 300 digits, so ordinary counters are not added twice.
  local total = needed == 'number' and #value + #write.value > 300 and Decimals.add(value, write.value)
  if total and total:find('.', 1, true) and math.abs(tonumber(total)) == math.huge then
    return "cannot increment fact '" .. write.key .. "': the total would be too large for a float"
  end
end

function Facts.mark_for_promotion(task, key, fact, marked)
  if marked == (fact.promote or false) then return end
  (marked and Links.add or Links.remove)(task, $Index.promote, 'fact', key)
  fact.promote = marked or nil
end

-- Returns the value after a write, and brings the header up to date. A write with a `count` stands for that many.
function Facts.fold(fact, value, write, slot, author)
  fact.last, fact.author = slot, author
  if not Facts.ADDS_TO[write.op] then
    fact.kind, fact.base, fact.size, fact.appends = write.kind, slot, write.size, nil
    return write.value
  end
  if fact.kind == 'unset' then fact.kind, value = Facts.ADDS_TO[write.op], EMPTY[write.op] end
  if write.op == 'increment' then return Decimals.add(value, write.value) end
  fact.size = fact.size + write.size
  tally(fact, 'appends', write.count or 1)
  return value
end

-- Adds a write at the end of the fact's history, without an event.
function Facts.put(task, write, slot, author)
  local fact, value = Facts.load(task, write.key)
  value, fact.version = Facts.fold(fact, value, write, slot, author), fact.version + 1
  if write.promote ~= nil then Facts.mark_for_promotion(task, write.key, fact, write.promote) end
  History.add(task, fact, write, slot, author)
  Facts.store(task, write.key, fact, value)
  return fact, value
end

function Facts.write(task, write, slot, author)
  local fact, value = Facts.put(task, write, slot, author)
  Events.emit(task, 'fact.written', 'step', author or '', 'key', write.key, 'op', write.op, 'version', fact.version)
  return fact, value
end
