#!lua
-- Writes a piece of a scope that is being migrated. Safe to repeat.
-- args: writes ([command, key's name, argument...] each), and with a text in ARGV[2] either
--       part (its field), or record and number
-- Returns 0, having written nothing, if the migration is over: what was forgotten since must not come back. Else 1.
if redis.call('EXISTS', scope.migrated) == 1 then return 0 end
if args.part then redis.call('HSET', scope.bodies, args.part, ARGV[2]) end
if args.record and redis.call('HEXISTS', scope.records, args.number) == 0 then
  Records.store(args.number, args.record, ARGV[2])
end
for _, write in ipairs(args.writes) do redis.call(write[1], scope[write[2]], unpack(write, 3)) end
return 1
