#!lua flags=allow-oom
-- Counts a charge's minute from now, as its caller was slow to enter the block.
-- args: name, permit, cost
return Limits.frame(Calls.once(function()
  Limits.charge(args.permit, args.cost)
  Limits.save(Limits.serve())
end))
