#!lua
-- The receipts of `once`. A receipt, in the ledger, is {idempotent, result}; it has no result while the effect is open.
-- args: tasks, step, token (not for 'resolve'), key, action, idempotent, result, reads
-- Returns for 'start': {field, found: 'nothing', 'result', 'unknown' or 'void'}.
-- Events: effect.started, .recorded, .withdrawn, .resolved
--include receipts
--include history

-- What an effect rests on stays on record whatever becomes of the attempt. A leading 0 in the version marks such a read.
-- Returns whether any of it has been corrected already.
local function rest_on_reads(task, step)
  local void = false
  for _, read in ipairs(args.reads or {}) do
    void = void or (task.state.revised and is_void(task, read, step.serial))
  end
  for _, read in ipairs(not (void and args.action == 'start') and args.reads or {}) do
    link(task, string.format('read\t%s\t%012d\t0%d\t%s', read[1], read[2], read[3], args.step))
  end
  return void
end

return write_to_task(function(task)
  local step = edit_step(task, args.step)
  if not step then return refuse('missing', "task '" .. task.id .. "' has no step '" .. args.step .. "'") end
  local field = 'effect\t' .. args.step .. '\t' .. (step.generation or 0) .. '\t' .. args.key
  local stored = call('HGET', task.key.ledger, field)
  local receipt = stored and cjson.decode(stored)
  if args.action == 'start' then
    if receipt and (receipt.result or not (args.idempotent and receipt.idempotent)) then
      return {field = field, found = receipt.result and 'result' or 'unknown'}
    end
    if rest_on_reads(task, step) then return {found = 'void'} end
    if not args.idempotent then step.effects, step.last_effect = (step.effects or 0) + 1, args.key end
    if not receipt then call('HSET', task.key.ledger, field, cjson.encode({idempotent = args.idempotent})) end
    emit(task, 'effect.started', 'step', args.step, 'key', args.key)
    return {field = field, found = 'nothing'}
  end
  if not receipt then return refuse('missing', "step '" .. args.step .. "' has begun no effect '" .. args.key .. "'") end
  if receipt.result and not args.result then
    return refuse('conflict', "effect '" .. args.key .. "' of step '" .. args.step .. "' has a receipt, so it did happen")
  end
  if args.result then
    if rest_on_reads(task, step) then step.overtaken = true end
    call('HSET', task.key.ledger, field, cjson.encode({idempotent = receipt.idempotent, result = args.result}))
  else
    call('HDEL', task.key.ledger, field)
    if not receipt.idempotent then tally(step, 'effects', -1) end
  end
  step.resolved = args.action == 'resolve' or nil
  local event = args.action == 'resolve' and 'resolved' or args.result and 'recorded' or 'withdrawn'
  emit(task, 'effect.' .. event, 'step', args.step, 'key', args.key)
end)
