#!lua flags=allow-oom
-- Renews the leases of every step that these holders have, by saying that they live.
-- args: holders (see lib/presence), leaving
--include presence
feel_pulse()
for _, holder in ipairs(args.holders) do beat(holder) end
for _, id in ipairs(args.leaving) do forget_holder(id) end
forget_the_dead()
return 1
