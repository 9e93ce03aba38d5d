local OF_THE_SERVER = {'NOPERM', 'ACL ', "can't run this command", "can't access", 'non local key', 'OOM '}

-- The reason to give for an error. What the server forbids is no fault of the task's, and goes to the caller.
function Errors.describe(problem)
  local text = tostring(type(problem) == 'table' and problem.err or problem)
  for _, sign in ipairs(OF_THE_SERVER) do
    if text:find(sign, 1, true) then error(problem, 0) end
  end
  return text == $KEYS_LOST and text or 'a script failed on its data: ' .. text:match('^[ -~]*'):sub(1, 300)
end
