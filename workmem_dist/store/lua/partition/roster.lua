#!lua flags=no-writes
-- The live holders. Returns: id, 'LAST_SEEN INFO', ..., with an empty text for one that is not listed in the roster.
local live = {}
for _, id in ipairs(call('ZRANGE', partition.heartbeats, now + 1, '+inf', 'BYSCORE')) do
  live[#live + 1] = id
  live[#live + 1] = call('HGET', partition.roster, id) or ''
end
return live
