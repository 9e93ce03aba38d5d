#!lua flags=no-writes
-- Several commands on one task's keys, as of one moment.
-- args: tasks, reads (each [command, key's name, arguments...]), while_busy. Returns their replies.
return Queries.read(function(task)
  local replies = {}
  for i, read in ipairs(args.reads) do replies[i] = call(read[1], task.key[read[2]], unpack(read, 3)) end
  return replies
end)
