#!lua flags=no-writes
-- The live workers and coordinators. Returns: id, 'LAST_SEEN INFO', ...
--include base
local live, listed = {}, call('HGETALL', partition.roster)
for i = 1, #listed, 2 do
  if alive_until(listed[i]) then
    live[#live + 1] = listed[i]
    live[#live + 1] = listed[i + 1]
  end
end
return live
