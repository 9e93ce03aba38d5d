-- One limit: first come, first served. Its keys follow the partition's, and go when it is idle.
-- A ticket is 'queued', then 'called' (a slot and its cost are kept for it), then 'held' if it needs a slot. A step
-- that does not come when called is 'absent': it holds nobody up, and keeps its number.
local key = {tickets = KEYS[KEYS_BEFORE_TASKS + 1], queue = KEYS[KEYS_BEFORE_TASKS + 2], due = KEYS[KEYS_BEFORE_TASKS + 3],
  charges = KEYS[KEYS_BEFORE_TASKS + 4]}
local AT_ONCE = 32

-- `busy` slots, `charged` cost that is spent or kept, `parked` tickets, and the last `number` given.
local totals = cjson.decode(call('HGET', key.tickets, '') or '{"busy":0,"charged":0,"parked":0,"number":0}')
Limits.totals, Limits.calls = totals, {}

function Limits.next_number()
  totals.number = totals.number + 1
  return totals.number
end

function Limits.get(id)
  local stored = call('HGET', key.tickets, id)
  return stored and cjson.decode(stored) or nil
end

local function count(ticket, by)
  if ticket.status == 'absent' then return end
  if ticket.wait then totals.parked = totals.parked + by end
  if ticket.status == 'queued' then return end
  totals.busy, totals.charged = totals.busy + (ticket.slots and by or 0), totals.charged + ticket.cost * by
end

-- Takes a ticket out of everything, and returns it.
function Limits.remove(id)
  local ticket = Limits.get(id)
  if not ticket then return nil end
  count(ticket, -1)
  call('HDEL', key.tickets, id)
  call('ZREM', key.queue, id)
  call('ZREM', key.due, id)
  return ticket
end

local function alive_until(ticket)
  return Holders.alive_until(ticket.holder) or (Holders.recent_silence() and now + $SPARED_FOR)
end

-- It is looked at again after `delay`: by default, when its holder's lease could end.
function Limits.put(id, ticket, status, delay)
  ticket.status = status
  count(ticket, 1)
  call('HSET', key.tickets, id, cjson.encode(ticket))
  call('ZADD', key.due, delay and now + delay or math.min(alive_until(ticket) or now, ticket.deadline), id)
  if status == 'queued' then call('ZADD', key.queue, ticket.number, id) end
end

-- A second charge for the same permit replaces the first.
function Limits.charge(permit, cost)
  if cost == 0 then return end
  totals.charged = totals.charged + cost * call('ZADD', key.charges, now + $RATE_WINDOW, string.format('%s %.0f', permit, cost))
end

function Limits.set_absent(id, ticket)
  Limits.put(id, ticket, 'absent', $PERMIT_RECHECK)
end

-- Whoever ran this script wakes the step, or sees whether it still runs, as it may live in another partition.
local function call_on_step(id, ticket)
  Limits.calls[#Limits.calls + 1] = {ticket = id, task = ticket.task, step = ticket.step, attempt = ticket.attempt, wait = ticket.wait}
end

function Limits.call(id, ticket)
  ticket.called_at = ticket.called_at or now
  Limits.put(id, ticket, 'called', $CALL_AGAIN)
  if ticket.wait then call_on_step(id, ticket) else Wakeups.signal($Channel.permit, id) end
end

local function is_alive(ticket)
  return ticket.deadline > now and alive_until(ticket)
end

local function check(id)
  local ticket = Limits.remove(id)
  if not ticket then return call('ZREM', key.due, id) end
  if not (ticket.wait or is_alive(ticket)) then return end
  if ticket.status == 'called' then
    (now < ticket.called_at + $CALL_LAPSES and Limits.call or Limits.set_absent)(id, ticket)
  elseif not ticket.wait and ticket.status ~= 'absent' then
    Limits.put(id, ticket, ticket.status)
    call_on_step(id, ticket)  -- Its worker may live on, and have failed to return it.
  end
end

local function has_rate_for(ticket)
  return not ticket.per_minute or totals.charged + ticket.cost <= ticket.per_minute
end

-- Frees what has run out, and calls those who fit. Returns when the head of the queue may fit, if only time is lacking.
function Limits.serve()
  for _, charge in ipairs(Deadlines.passed(key.charges, 8 * AT_ONCE)) do
    call('ZREM', key.charges, charge)
    totals.charged = totals.charged - charge:match(' (.*)')
  end
  for _, id in ipairs(Deadlines.passed(key.due, AT_ONCE)) do check(id) end
  for _ = 1, AT_ONCE do
    local id = call('ZRANGE', key.queue, '0', '0')[1]
    local ticket = id and Limits.get(id)
    if not id then return nil end
    if not ticket then
      call('ZREM', key.queue, id)
    elseif not (ticket.wait or is_alive(ticket)) then
      Limits.remove(id)
    elseif ticket.slots and totals.busy >= ticket.slots then
      return nil
    elseif not has_rate_for(ticket) then
      return (Deadlines.earliest(key.charges))
    else
      Limits.call(id, Limits.remove(id))
    end
  end
  return now
end

function Limits.save(fits_at)
  local last_charge = tonumber(call('ZRANGE', key.charges, '-1', '-1', 'WITHSCORES')[2])
  local at = sooner(sooner(fits_at, (Deadlines.earliest(key.due))), last_charge)
  if not at then
    call('UNLINK', key.tickets, key.queue)
    return call('ZREM', partition.limits_due, args.name)
  end
  call('HSET', key.tickets, '', cjson.encode(totals))
  call('ZADD', partition.limits_due, at, args.name)
  -- A coordinator looks once a second by itself. It finds the partition from a handle, which ends after a colon.
  if fits_at and fits_at < now + 1000 and totals.parked > 0 then Wakeups.request($COORDINATORS, args.name .. ':') end
end

-- The frame of a script: returns its reply, and the steps to call on. A repeat leaves those to a coordinator.
function Limits.frame(reply)
  return {reply, Limits.calls[1] and cjson.encode(Limits.calls) or '[]'}
end
