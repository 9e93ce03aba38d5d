-- Gives the step a new result, or none. Returns whether that changed anything; the old one stays in the ledger.
function Results.replace(task, id, step, result)
  local old = step.serial and call('HGET', task.key.results, id) or nil
  if old == result then return false end
  if result then call('HSET', task.key.results, id, result) else call('HDEL', task.key.results, id) end
  if old then
    tally(step, 'earlier', 1)
    call('HSET', task.key.ledger, join($Ledger.result, id, step.earlier), old)
    Reads.void(task, {key = $RESULT .. id, version = Tasks.tick(task), from = 0, to = $NEVER, serial = step.serial, late = step.late})
  end
  return true
end
