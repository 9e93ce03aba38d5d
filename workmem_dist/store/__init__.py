"""Keys, connections and typed calls of the Lua scripts. The only package that speaks to Redis."""
