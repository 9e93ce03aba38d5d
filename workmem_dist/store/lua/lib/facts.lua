-- A fact is stored as a JSON header, a newline and its value, and each write is an entry in the history, in a slot
-- on the task's clock.
-- A counter's value is its total. A list's value is the last one set; its later items are in the history alone.
-- A write is {key, op, value, kind, size, promote, expect}, where `expect` is the version that it depends on.
--include task
--include decimal
local MAX_BYTES = 32 * 2 ^ 20
local NEEDED_KIND = {increment = 'number', append = 'list'}
local EMPTY = {increment = '0', append = '[]'}

local function load_fact(task, key)
  local stored = call('HGET', task.key.facts, key)
  if not stored then return {version = 0, base = 0, last = 0, size = 0, kind = 'unset'}, '' end
  local split = stored:find('\n', 1, true)
  return cjson.decode(stored:sub(1, split - 1)), stored:sub(split + 1)
end

local function is_outdated(fact, write)
  return write.expect and write.expect ~= fact.version and not (write.expect == 0 and fact.kind == 'unset')
end

-- Why the write cannot apply to this fact, if it cannot.
local function fault_of(fact, value, write)
  local needed = NEEDED_KIND[write.op]
  if not needed or fact.kind == 'unset' then return nil end
  if fact.kind ~= needed then return 'cannot ' .. write.op .. " fact '" .. write.key .. "': it is not a " .. needed end
  if needed == 'list' and fact.size + write.size > MAX_BYTES then
    return "cannot append to fact '" .. write.key .. "': it would pass the limit of 32 MiB a value"
  end
  -- No float overflows with under 300 digits, so ordinary counters are not added twice.
  local total = needed == 'number' and #value + #write.value > 300 and add_decimals(value, write.value)
  if total and total:find('.', 1, true) and math.abs(tonumber(total)) == math.huge then
    return "cannot increment fact '" .. write.key .. "': the total would be too large for a float"
  end
end

local function mark_for_promotion(task, key, fact, marked)
  if marked == (fact.promote or false) then return end
  if marked then link(task, 'promote\tfact\t' .. key) else unlink(task, 'promote\tfact\t' .. key) end
  fact.promote = marked or nil
end

local function slot_name(key, slot)
  return string.format('%s\t%012.0f', key, slot)
end

local function add_entry(task, write, slot, version, author)
  local entry = {slot_name(write.key, slot), write.op, write.kind, version, author or '', write.value}
  call('ZADD', task.key.history, 0, table.concat(entry, '\t'))
end

local function store_fact(task, key, fact, value)
  call('HSET', task.key.facts, key, cjson.encode(fact) .. '\n' .. value)
  call('ZADD', task.key.fact_order, fact.last, key)
  budget = budget - 1
end

-- Returns the value after a write, and brings the header up to date.
local function fold(fact, value, write, slot, author)
  fact.last, fact.author = slot, author
  if not NEEDED_KIND[write.op] then
    fact.kind, fact.base, fact.size, fact.appends = write.kind, slot, write.size, nil
    return write.value
  end
  if fact.kind == 'unset' then fact.kind, value = NEEDED_KIND[write.op], EMPTY[write.op] end
  if write.op == 'increment' then return add_decimals(value, write.value) end
  fact.size = fact.size + write.size
  tally(fact, 'appends', 1)
  return value
end

local function apply_write(task, write, slot, author)
  local fact, value = load_fact(task, write.key)
  value, fact.version = fold(fact, value, write, slot, author), fact.version + 1
  if write.promote ~= nil then mark_for_promotion(task, write.key, fact, write.promote) end
  add_entry(task, write, slot, fact.version, author)
  store_fact(task, write.key, fact, value)
  return fact, value
end

local function write_fact(task, write, slot, author)
  local fact, value = apply_write(task, write, slot, author)
  emit(task, 'fact.written', 'step', author or '', 'key', write.key, 'op', write.op, 'version', fact.version)
  return fact, value
end

-- A constraint is {text, met}. It keeps its place when its state changes.
local function write_constraint(task, constraint)
  local stored = call('HGET', task.key.constraints, constraint.text)
  local place = stored and stored:match('^%d+') or tick(task)
  call('HSET', task.key.constraints, constraint.text, place .. (constraint.met and ' met' or ' open'))
end
