-- What the scripts that store digests share.
function Compaction.is_due(task)
  return Schedule.chore_of(task.state) == 'compact'
end

-- Whether the list of top digests is still as the caller read it.
function Compaction.has_index(task)
  return (call('HGET', task.key.digests, $Field.digest_index) or '') == args.index
end

function Compaction.store(task)
  call('HSET', task.key.digests, unpack(args.rows))
  if not Schedule.chore_of(task.state) then Lifecycle.free_chore(task.state) end
  return {applied = true}
end
