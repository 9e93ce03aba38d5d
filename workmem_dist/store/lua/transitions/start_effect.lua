#!lua
-- args: tasks, step, token, key, idempotent, reads, guards. Events: effect.started
-- Returns: {found, generation}, where it found 'nothing' and so began, a 'receipt', an 'unknown' outcome or 'void' reads.
return Calls.write(function(task, step)
  local name = Effects.name(step)
  local receipt = Journal.get(task, args.step, name)
  if receipt and (receipt.value or not (args.idempotent and receipt.idempotent)) then
    return {found = receipt.value and 'receipt' or 'unknown', generation = step.generation}
  end
  if step.overtaken or Reads.first_void(task, step, args.reads) then return {found = 'void'} end
  Steps.edit(task, args.step)
  if args.guards and not step.serial and not Contention.secure(task, args.step, step, args.guards) then return {found = 'void'} end
  Reads.pin(task, args.step, step, args.reads, 'effect')
  if not receipt then
    step.effects, step.last_effect = (step.effects or 0) + 1, args.key
    Journal.put(task, args.step, name, {idempotent = args.idempotent})
  end
  Events.emit(task, 'effect.started', 'step', args.step, 'key', args.key)
  return {found = 'nothing', generation = step.generation}
end)
