#!lua flags=allow-oom
-- Gives up a permit or a place in the queue, unless a later attempt has it.
-- args: name, id, attempt, ticket (where a borrowed permit goes back to), absent (the step was called, and cannot come now),
--   unless_parked (the attempt is over, which is no reason to drop the ticket that it parked with)
return Limits.frame(Calls.once(function()
  local ticket = Limits.get(args.id)
  if ticket and ticket.attempt <= args.attempt and not (args.unless_parked and ticket.wait) then
    Limits.remove(args.id)
    if args.absent and ticket.wait then Limits.set_absent(args.id, ticket) end
    if args.ticket and ticket.has_parked and (Limits.get(args.ticket) or ticket).attempt <= args.attempt then
      Limits.remove(args.ticket)
      Limits.call(args.ticket, ticket)
    end
  end
  Limits.save(Limits.serve())
end))
