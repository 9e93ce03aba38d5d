-- Exact sums of numbers written in plain decimal. Lua's own doubles would round large counters, and would make
-- a sum of fractions depend on the order of its terms.
function Decimals.add(a, b)
  if #a < 14 and #b < 14 and not (a .. b):find('.', 1, true) then return string.format('%.0f', a + b) end
  local sign_a, whole_a, fraction_a = a:match('^(-?)(%d+)%.?(%d*)$')
  local sign_b, whole_b, fraction_b = b:match('^(-?)(%d+)%.?(%d*)$')
  local width, scale = math.max(#whole_a, #whole_b) + 1, math.max(#fraction_a, #fraction_b)
  local function aligned(whole, fraction)
    return ('0'):rep(width - #whole) .. whole .. fraction .. ('0'):rep(scale - #fraction)
  end
  local large, small, sign = aligned(whole_a, fraction_a), aligned(whole_b, fraction_b), sign_a
  if large < small then large, small, sign = small, large, sign_b end
  local direction, carry, digits = sign_a == sign_b and 1 or -1, 0, {}
  for place = #large, 1, -1 do
    local digit = large:byte(place) - 48 + direction * (small:byte(place) - 48) + carry
    digits[#digits + 1], carry = string.char(48 + digit % 10), math.floor(digit / 10)
  end
  local sum = table.concat(digits):reverse()
  local whole = sum:sub(1, width):match('^0*(%d+)$')
  return (sum:find('[1-9]') and sign or '') .. whole .. (scale > 0 and '.' .. sum:sub(width + 1) or '')
end

function Decimals.negated(number)
  return number:sub(1, 1) == '-' and number:sub(2) or '-' .. number
end
