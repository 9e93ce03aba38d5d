-- A query declares the partition's `tasks`, and then the keys of its one task.
local KEYS_BEFORE_TASKS = 1
