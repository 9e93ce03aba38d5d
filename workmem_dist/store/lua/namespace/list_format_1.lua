#!lua flags=no-writes
-- Some handles of format 1 that are yet to be migrated, and how many tasks are left.
-- KEYS: created and duties of format 1. A task that is still being created is only in the second.
if redis.call('TYPE', KEYS[1]).ok == 'string' then return {0, {}} end
local handles = redis.call('ZRANGE', KEYS[1], 0, 31)
return {redis.call('ZCARD', KEYS[1]), handles[1] and handles or redis.call('ZRANGE', KEYS[2], 0, 31)}
