-- A task's indexes, which share one sorted set. A link is an index's name and the names that it relates.
function Links.add(task, ...)
  return call('ZADD', task.key.links, '0', join(...)) == 1
end

function Links.remove(task, ...)
  return call('ZREM', task.key.links, join(...)) == 1
end

function Links.first(task, ...)
  return members(task.key.links, join(...), '1')[1]
end
