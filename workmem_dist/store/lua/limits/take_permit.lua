#!lua
-- Joins a limit's queue, or looks whether it is the caller's turn. A step has one ticket, which outlasts its attempts.
-- args: name, id, ticket ({slots, per_minute, cost, holder, lease, task, step, attempt}), timeout, permit (its id once held),
--   replay (the block was paid for before, and only needs a slot), wait (park, unless it is the caller's turn)
-- Returns: {applied, crowded, due_in, overtaken (it has missed two turns, so parking again may never get it in)}
local function join_queue()
  local old, ticket = Limits.remove(args.id), args.ticket
  ticket.deadline, ticket.number = now + math.max(args.timeout, 1), old and old.number or Limits.next_number()
  ticket.has_parked = old and (old.has_parked or old.wait ~= nil) or nil
  ticket.missed = old and (old.missed or 0) + (old.status == 'absent' and 1 or 0)
  if args.replay then ticket.cost = ticket.has_parked and old.cost or 0 end
  local keeps_call = old and old.status == 'called' and old.slots == ticket.slots and old.cost >= ticket.cost
  ticket.called_at = keeps_call and now or nil
  Limits.put(args.id, ticket, keeps_call and 'called' or 'queued')
end

-- A replayed block only borrows the slot that a woken step was called for.
local function enter(ticket)
  if not args.replay then
    Limits.charge(args.permit, ticket.cost)
    ticket.cost, ticket.has_parked = 0, nil
  end
  if ticket.slots then Limits.put(args.permit, ticket, 'held') end
end

return Limits.frame(Calls.once(function()
  if (Limits.get(args.id) or args.ticket).attempt > args.ticket.attempt then return refuse('lost') end
  Holders.feel_pulse()
  Holders.beat({id = args.ticket.holder, lease = args.ticket.lease})  -- This partition may not have heard of it yet.
  join_queue()
  local fits_at = Limits.serve()
  local reply = {crowded = Limits.totals.parked > 0, due_in = fits_at and math.max(fits_at - now, 0)}
  local ticket = Limits.get(args.id)
  reply.overtaken = (ticket.missed or 0) >= 2
  if ticket.status == 'called' then
    enter(Limits.remove(args.id))
    reply = {applied = true}
  elseif args.wait then
    ticket = Limits.remove(args.id)
    ticket.wait = args.wait
    Limits.put(args.id, ticket, 'queued', 2 * $PERMIT_RECHECK)
  end
  Limits.save(fits_at)
  return reply
end))
