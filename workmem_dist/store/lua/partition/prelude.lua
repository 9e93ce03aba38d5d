-- The partition's keys come first, and then those of the declared tasks.
local partition, KEYS_BEFORE_TASKS = $PARTITION_KEYS, $PARTITION_KEY_COUNT
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
