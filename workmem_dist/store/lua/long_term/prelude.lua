-- What every script of a scope starts with: its arguments and its keys, by name.
-- store/long_term/keys.py says what each key holds.
local args = cjson.decode(ARGV[1])
local scope = {}
for place, name in ipairs(args.keys) do scope[name] = KEYS[place] end

local budget = 2000  -- in postings
local PART_COST, ID_COST = 50, 20
