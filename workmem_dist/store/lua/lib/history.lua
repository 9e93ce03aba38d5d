-- A fact's writes, each in a slot on the task's clock: key, slot, operation, kind, version, author, value.
local PAGE = 32

local function parse(key, member)
  local slot, op, kind, version, author, rest = member:match('^(%d+)\t(%a+)\t(%a+)\t(%d+)\t([^\t]*)\t()', #key + 2)
  local value = member:sub(rest)
  local size = value:sub(1, 1) == '@' and tonumber(value:match('"size":(%d+)')) or #value
  budget = budget - 0.2 - #value / $CHARACTERS_A_UNIT
  return {member = member, slot = tonumber(slot), op = op, kind = kind, version = version, value = value, size = size,
    author = author ~= '' and author or nil}
end

local function parse_all(key, found)
  for i, member in ipairs(found) do found[i] = parse(key, member) end
  return found
end

function History.add(task, fact, write, slot, author)
  call('ZADD', task.key.history, '0', join(write.key, padded(slot), write.op, write.kind, fact.version, author or '', write.value))
  if not author then fact.outside = math.max(fact.outside or 0, slot) end
end

function History.from(task, key, slot, limit)
  return parse_all(key, call('ZRANGE', task.key.history, '[' .. join(key, padded(slot)), '(' .. key .. '\n', 'BYLEX', 'LIMIT', '0', limit))
end

-- Newest first.
function History.before(task, key, slot, limit)
  return parse_all(key, call('ZRANGE', task.key.history, '(' .. join(key, padded(slot)), '[' .. key .. '\t', 'BYLEX', 'REV', 'LIMIT', '0', limit))
end

function History.at(task, key, slot)
  local entry = History.from(task, key, slot, '1')[1]
  return entry and entry.slot == slot and entry or nil
end

-- The slot of the next assignment, if it is near.
function History.next_assignment(task, key, slot)
  for _, limit in ipairs({1, PAGE}) do
    for _, entry in ipairs(History.from(task, key, slot + 1, limit)) do
      if not Facts.ADDS_TO[entry.op] then return entry.slot end
    end
  end
end

-- An increment or append that does not fit the fact's kind is passed over.
local function sum_up(folding, assignment)
  local fact, value = Facts.unset()
  if assignment then value = Facts.fold(fact, value, assignment, assignment.slot, assignment.author) end
  local op = fact.kind == 'unset' and folding.oldest or fact.kind == 'number' and 'increment' or fact.kind == 'list' and 'append'
  local sum = op and folding[op]
  return fact, sum and Facts.fold(fact, value, sum, sum.slot, sum.author) or value
end

-- Takes in entries from the newest to the oldest. Once it meets an assignment, it returns the header and the value.
function History.take_in(folding, entry)
  if not entry or not Facts.ADDS_TO[entry.op] then return sum_up(folding, entry) end
  local sum = folding[entry.op] or {op = entry.op, slot = entry.slot, author = entry.author, value = '0', size = 0, count = 0}
  if entry.op == 'increment' then sum.value = Decimals.add(sum.value, entry.value) end
  sum.size, sum.count, folding[entry.op], folding.oldest = sum.size + entry.size, sum.count + 1, sum, entry.op
end

-- What the entries before `folding.before` add up to, but for the one in slot `folding.without`.
-- Returns nothing if the budget runs out first; a later call goes on with the same `folding`.
function History.fold(task, key, folding)
  local limit = 2
  repeat
    local page = History.before(task, key, folding.before, limit)
    for _, entry in ipairs(page) do
      folding.before = entry.slot
      if entry.slot ~= folding.without then
        local fact, value = History.take_in(folding, entry)
        if fact then return fact, value end
      end
    end
    if #page < limit then return History.take_in(folding, nil) end
    limit = PAGE
  until budget <= 0
end
