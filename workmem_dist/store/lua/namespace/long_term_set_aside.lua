#!lua flags=allow-oom
-- Renames keys of format 1 and puts guards in their place, unless that was done before.
-- args: moves (old name -> new name), guards (some of the old names). KEYS: all of those names
local args = cjson.decode(ARGV[1])
if redis.call('TYPE', args.guards[1]).ok == 'string' then return end
for old, new in pairs(args.moves) do
  if redis.call('EXISTS', old) == 1 then redis.call('RENAME', old, new) end
end
for _, guard in ipairs(args.guards) do redis.call('SET', guard, 'moved to format 2') end
