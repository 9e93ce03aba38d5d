#!lua
-- Stores one chunk of a bulky value. Chunks are named by content, so a repeat changes nothing.
-- args: tasks, field. ARGV[2]: the chunk. Returns: 0 if the task is gone.
--include task
local task = load_task(1)
if not task then return 0 end
call('HSET', task.key.blobs, args.field, ARGV[2])
return 1
