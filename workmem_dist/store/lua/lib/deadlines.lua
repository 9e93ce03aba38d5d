-- Sorted sets whose scores are times.
function Deadlines.passed(key, limit)
  return call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', '0', limit)
end

-- Returns the time, and the member.
function Deadlines.earliest(key)
  local first = call('ZRANGE', key, '0', '0', 'WITHSCORES')
  return tonumber(first[2]), first[1]
end
