-- Makes a write safe to repeat. A caller numbers its calls on a lane, one at a time, and the lane keeps the last
-- reply. A repeat gets that reply; a straggler with an older number changes nothing.
--include task
local LANE_LIFE = 3600 * 1000

local function with_receipt(write)
  local receipt = call('HGET', partition.receipts, args.lane)
  if receipt then
    local sequence, reply = receipt:match('^(%d+) (.*)$')
    if tonumber(sequence) >= args.sequence then return reply end
  else
    for _, lane in ipairs(overdue(partition.lanes, 8)) do
      call('ZREM', partition.lanes, lane)
      call('HDEL', partition.receipts, lane)
    end
  end
  local reply = cjson.encode(write() or {})
  save_all()
  call('HSET', partition.receipts, args.lane, args.sequence .. ' ' .. reply)
  call('ZADD', partition.lanes, now + LANE_LIFE, args.lane)
  return reply
end

local function refuse(kind, message)
  return {refused = kind, message = message}
end

-- A write to the one declared task. With args.token, only the attempt that holds args.step may make it.
local function write_to_task(write)
  return with_receipt(function()
    local task = load_task(1)
    if args.token and not holds(task, args.step, args.token) then return refuse('lost') end
    if not task then return refuse('gone') end
    return write(task)
  end)
end
