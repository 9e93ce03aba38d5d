#!lua flags=no-writes
-- KEYS: monitor, erased. Returns what `extent` does.
if call('EXISTS', monitor) == 0 then return {0, '0-1', '0-0'} end
return {extent()}
