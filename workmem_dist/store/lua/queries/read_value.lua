#!lua flags=no-writes
-- Some of a bulky value's chunks, from the one numbered `first`, up to one that is missing. 0 if there is no such value.
-- args: tasks, sha, first, characters (how many to stop at)
return Queries.read(function(task)
  local names = call('HGET', task.key.blobs, args.sha)
  if not names then return 0 end
  local chunks, size, number = {}, 0, 0
  for name in names:gmatch('%S+') do
    number = number + 1
    if number >= args.first then
      local chunk = call('HGET', task.key.blobs, name)
      if not chunk then break end
      chunks[#chunks + 1], size = chunk, size + #chunk
      if size >= args.characters then break end
    end
  end
  return chunks
end)
