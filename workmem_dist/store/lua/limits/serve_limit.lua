#!lua flags=allow-oom
-- Does what time has made due for a limit. It all follows from stored state, so a repeat needs no lane.
-- args: name
Limits.save(Limits.serve())
return Limits.frame('{}')
