#!lua flags=allow-oom
-- Deletes entries of a monitor stream, and notes enough for a reader to tell that from a gap.
-- KEYS: monitor, erased. ARGV[1]: JSON {ids (newest first), announce}. Events: scope.erased
local args = cjson.decode(ARGV[1])
if call('EXISTS', monitor) == 0 then return 0 end
local trimmed, first, last = extent()
local count = call('XDEL', monitor, unpack(args.ids))
if count == 0 then return 0 end

local function sortable(id)
  local time, number = id:match('(%d+)-(%d+)')
  return string.format('%020.0f%020.0f', tonumber(time), tonumber(number))
end

call('HINCRBY', erased, 'count', count)
call('HSET', erased, 'trimmed', trimmed, 'first', first, 'last', sortable(args.ids[1]) > sortable(last) and args.ids[1] or last)
if args.announce then call('XADD', monitor, '*', 'type', 'scope.erased', 'task', '') end
return count
