#!lua flags=allow-oom
-- Takes what concerns deleted tasks out of a page of the kept replies, or of the queue.
-- args: key ('replies' or 'queue'), cursor. Returns the next cursor.
local function is_gone(handle)
  return call('HGET', partition.tasks, handle:match('^(.*):')) ~= handle and not call('ZSCORE', partition.expiry_due, handle)
end

local changed
local function living(items)
  local kept = {}
  for _, item in ipairs(items or NONE) do
    if is_gone(type(item) == 'table' and item[1] or item) then changed = true else kept[#kept + 1] = item end
  end
  return kept[1] and kept
end

-- The lane keeps its number and the rest of its reply, so a repeat is still safe.
local function clean(lane, stored)
  local sequence, text = stored:match('^(%d+) (.*)$')
  local reply = cjson.decode(text)
  changed = reply.about and is_gone(reply.about)
  if changed then reply = refuse('gone') end
  reply.claims, reply.next_up = living(reply.claims), living(reply.next_up)
  for number, outcome in pairs(reply.outcomes or NONE) do
    if outcome.about and is_gone(outcome.about) then reply.outcomes[number], changed = {verdict = 'lost'}, true end
  end
  if changed then call('HSET', partition.replies, lane, sequence .. ' ' .. cjson.encode(reply)) end
end

local cursor, page = unpack(call(args.key == 'queue' and 'ZSCAN' or 'HSCAN', partition[args.key], args.cursor, 'COUNT', 16))
for i = 1, #page, 2 do
  if args.key == 'replies' then
    clean(page[i], page[i + 1])
  elseif is_gone(page[i]:match('[^\t]*$')) then
    call('ZREM', partition.queue, page[i])
  end
end
return cursor
