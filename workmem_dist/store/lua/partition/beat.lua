#!lua flags=allow-oom
-- Renews the leases of every step that these holders have, by saying that they live.
-- args: holders (see lib/holders), leaving
Holders.feel_pulse()
for _, holder in ipairs(args.holders) do Holders.beat(holder) end
for _, id in ipairs(args.leaving) do Holders.forget(id) end
Holders.forget_the_dead()
return 1
