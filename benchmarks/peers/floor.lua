-- The least that a fenced, logged step can cost: no renewal, recovery, retries, receipts or checks of input.
-- ARGV: steps to add, results to commit (both JSON), and how many steps to claim. Returns the claims as JSON.
local call = redis.call

local function log(event, id)
  call('XADD', 'log', '*', event, id)
end

local function make_ready(id)
  call('RPUSH', 'queue', id)
  log('ready', id)
end

for _, step in ipairs(cjson.decode(ARGV[1])) do
  local id, blockers, parents, children = unpack(step)
  call('HSET', id, 'status', 'blocked', 'blockers', blockers, 'parents', parents, 'children', children)
  if blockers == 0 then make_ready(id) end
end

for _, commit in ipairs(cjson.decode(ARGV[2])) do
  local id, token, result = unpack(commit)
  local status, holder, children = unpack(call('HMGET', id, 'status', 'token', 'children'))
  if status == 'running' and holder == token then
    call('HSET', id, 'status', 'succeeded', 'result', result)
    call('ZREM', 'leases', id)
    log('succeeded', id)
    if children == '' then call('RPUSH', 'outcomes', result) end
    for child in children:gmatch('[^,]+') do
      if call('HINCRBY', child, 'blockers', '-1') == 0 then make_ready(child) end
    end
  end
end

local claims = {}
local claimed = ARGV[3] ~= '0' and call('LPOP', 'queue', ARGV[3])
if claimed then
  local now = call('TIME')
  local token, deadline = now[1] .. '.' .. now[2], tostring(now[1] + 10)
  for n, id in ipairs(claimed) do
    call('HSET', id, 'status', 'running', 'token', token)
    call('ZADD', 'leases', deadline, id)
    log('running', id)
    local inputs = {}
    for parent in call('HGET', id, 'parents'):gmatch('[^,]+') do
      inputs[#inputs + 1] = call('HGET', parent, 'result')
    end
    claims[n] = { id, token, inputs }
  end
end

if call('EXISTS', 'queue') == 1 and call('EXISTS', 'bell') == 0 then call('RPUSH', 'bell', '1') end
return cjson.encode(claims)
