-- Each event goes to its task's stream and to the partition's monitor stream.
function Events.announce(task, kind, ...)
  call('XADD', partition.monitor, 'MAXLEN', '~', $MONITOR_LENGTH, '*', 'type', kind, 'task', task.id, ...)
end

function Events.emit(task, kind, ...)
  call('XADD', task.key.events, '*', 'type', kind, ...)
  Events.announce(task, kind, ...)
end

-- `detail` may quote users' data, so it stays out of the monitor stream.
function Events.emit_detailed(task, kind, detail, ...)
  call('XADD', task.key.events, '*', 'type', kind, 'detail', detail, ...)
  Events.announce(task, kind, ...)
end
