#!lua flags=allow-oom
-- A coordinator's heartbeat, and its list of work.
-- args: holder (see lib/presence). Returns: milliseconds until something is due (-1: nothing), then the handles due now.
--include task
--include presence
feel_pulse()
beat(args.holder)
forget_the_dead()
call('ZADD', partition.idle, 0, COORDINATORS .. '\t' .. args.holder.id)
local at = sooner(earliest(partition.due), earliest(partition.duties))
return {at and math.max(at - now, 0) or -1, overdue(partition.due, 32), overdue(partition.duties, 32)}
