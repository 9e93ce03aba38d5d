#!lua flags=no-writes
-- What some entries of a fact's history add up to, for a look at its past.
-- args: entries (newest first), complete (whether the oldest is among them), folding (from the last reply)
-- Returns: {1, the fact's row}, or {0, JSON of the fold} to go on with.
local folding = args.folding or {}
for i = 1, #args.entries + (args.complete and 1 or 0) do
  local fact, value = History.take_in(folding, args.entries[i])
  if fact then return {1, cjson.encode(fact) .. '\n' .. value} end
end
return {0, cjson.encode(folding)}
