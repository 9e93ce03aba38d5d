-- The receipts of `once`, in the journal. A receipt is {idempotent, value}, and has no value while the effect is open.
function Effects.name(step)
  return Journal.name(step, 'effect', args.key)
end

-- With args.value the effect happened, and without it did not. Returns a refusal, if there is one.
function Effects.close(task, step, event)
  local name = Effects.name(step)
  local receipt = Journal.get(task, args.step, name)
  if not receipt then return refuse('missing', "step '" .. args.step .. "' has begun no effect '" .. args.key .. "'") end
  if receipt.value and not args.value then
    return refuse('conflict', "effect '" .. args.key .. "' of step '" .. args.step .. "' has a receipt, so it did happen")
  end
  Steps.edit(task, args.step)
  if args.value then
    receipt.value = args.value
    Journal.put(task, args.step, name, receipt)
  else
    Journal.remove(task, args.step, name)
    tally(step, 'effects', -1)
  end
  step.resolved = event == 'effect.resolved' or nil
  Events.emit(task, event, 'step', args.step, 'key', args.key)
end
