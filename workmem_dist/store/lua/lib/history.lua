-- Rewrites a fact's past: a redo replaces its step's entry in place, and a correction goes right after the wrong value.
-- Steps that read what changed are then found through links: read, key, slot last seen, version then, step.
--include facts
--include jobs
local NEVER = 10 ^ 12 - 1

local function parse_entry(key, member)
  local slot, op, kind, version, author, value = member:sub(#key + 2):match('^(%d+)\t(%a+)\t(%a+)\t(%d+)\t([^\t]*)\t(.*)$')
  local size = value:sub(1, 1) == '@' and tonumber(value:match('"size":(%d+)')) or #value
  return {member = member, slot = tonumber(slot), op = op, kind = kind, version = version, value = value, size = size,
    author = author ~= '' and author or nil}
end

local function entries_from(task, key, slot, limit)
  local found = call('ZRANGE', task.key.history, '[' .. slot_name(key, slot), '(' .. key .. '\n', 'BYLEX', 'LIMIT', 0, limit)
  for i, member in ipairs(found) do found[i] = parse_entry(key, member) end
  return found
end

local function entries_before(task, key, slot, limit)
  local found = call('ZRANGE', task.key.history, '(' .. slot_name(key, slot), '[' .. key .. '\t', 'BYLEX', 'REV', 'LIMIT', 0, limit)
  for i, member in ipairs(found) do found[i] = parse_entry(key, member) end
  return found
end

local function entry_at(task, key, slot)
  local entry = entries_from(task, key, slot, 1)[1]
  return entry and entry.slot == slot and entry or nil
end

local function next_assignment(task, key, slot)
  while true do
    local page = entries_from(task, key, slot + 1, 32)
    for _, entry in ipairs(page) do
      if not NEEDED_KIND[entry.op] then return entry.slot end
    end
    if #page < 32 then return NEVER end
    slot = page[32].slot
  end
end

-- Works the value out afresh from the last assignment on. An increment or append that no longer fits is passed over.
local function refold(task, key, fact)
  local newest_first, before, value = {}, NEVER, ''
  while before do
    local page = entries_before(task, key, before, 32)
    before = page[32] and page[32].slot
    for _, entry in ipairs(page) do
      newest_first[#newest_first + 1] = entry
      if not NEEDED_KIND[entry.op] then
        before = nil
        break
      end
    end
  end
  fact.kind, fact.base, fact.last, fact.size, fact.appends, fact.author = 'unset', 0, 0, 0, nil, nil
  for i = #newest_first, 1, -1 do
    local entry, needed = newest_first[i], NEEDED_KIND[newest_first[i].op]
    if not needed or fact.kind == 'unset' or fact.kind == needed then value = fold(fact, value, entry, entry.slot, entry.author) end
  end
  return value
end

-- Swapping one increment or append for another needs no refold, however long the history is.
local function value_after(task, key, fact, value, old, write)
  local last = entries_before(task, key, NEVER, 1)[1]
  local function fits(entry) return not entry or NEEDED_KIND[entry.op] == fact.kind end
  if not (last and fits(last) and fits(old) and fits(write)) then return refold(task, key, fact) end
  if old and old.op == 'increment' then
    value = add_decimals(value, old.value:sub(1, 1) == '-' and old.value:sub(2) or '-' .. old.value)
  elseif old then
    fact.size = fact.size - old.size
    tally(fact, 'appends', -1)
  end
  if write then value = fold(fact, value, write) end
  fact.last, fact.author = last.slot, last.author
  return value
end

-- Reads made before `version`, of slots from `from` up to `to`, are void for steps that come after `serial`.
-- A `late` write is by a step that has moved behind its own dependants, so it voids those of waiting steps too.
local function void_reads(task, key, version, from, to, serial, late)
  task.state.revised = true
  link(task, string.format('revised\t%s\t%012d\t%d\t%.0f\t%d', key, version, from, to, late and 0 or serial))
  add_urgent_job(task, {kind = 'invalidate', key = key, version = version, from = from, to = to, serial = serial, late = late})
end

-- A read is [key, slot, version].
local function is_void(task, read, serial)
  for _, revision in ipairs(members(task.key.links, 'revised\t' .. read[1], -1, string.format('%012d\n', read[3]))) do
    local from, to, after = revision:match('^%d+\t(%d+)\t(%d+)\t(%d+)$')
    if tonumber(from) <= read[2] and read[2] < tonumber(to) and (serial or NEVER) > tonumber(after) then return true end
  end
  return false
end

-- Puts `write` in the slot, or empties it. `by` is {author, late} for a step, and {from} for a correction.
local function revise(task, key, slot, write, by)
  local fact, value = load_fact(task, key)
  local old, in_effect = entry_at(task, key, slot), slot >= fact.base
  local marked = write and write.promote
  if not write and old and old.op == 'set' then marked = false end
  if in_effect and marked ~= nil then mark_for_promotion(task, key, fact, marked) end
  if (old and old.op .. old.value) == (write and write.op .. write.value) then
    if old then store_fact(task, key, fact, value) end
    return
  end
  fact.version = fact.version + 1
  if old then
    call('ZREM', task.key.history, old.member)
    call('HSET', task.key.ledger, 'fact\t' .. key .. '\t' .. old.version, old.member:sub(#key + 2))
  end
  if write then add_entry(task, write, slot, fact.version, by.author) end
  if in_effect then value = value_after(task, key, fact, value, old, write) end
  store_fact(task, key, fact, value)
  local previous = not old and entries_before(task, key, slot, 1)[1]
  local from = by.from or (old and slot) or (previous and previous.slot) or 0
  void_reads(task, key, fact.version, from, in_effect and NEVER or next_assignment(task, key, slot), by.author and slot or 0, by.late)
  emit(task, 'fact.written', 'step', by.author or '', 'key', key, 'op', write and write.op or 'retract', 'version', fact.version)
  return fact
end
