-- Rules as the text that a waiting job keeps. It must be the same text that `Rule.encode` gives.
local Action, Kind = require('constants.Action'), require('constants.Kind')
local rules = require('guards.rules')

local rule_text = {}

local function is_letter_of(letters, value)
  return type(value) == 'string' and #value == 1 and letters:find(value, 1, true) ~= nil
end

local function is_rule(rule)
  if type(rule) ~= 'table' or not (is_letter_of(Kind.ALL, rule[1]) and is_letter_of(Action.ALL, rule[2])) then
    return false
  end
  for index = 4, #rule do
    if type(rule[index]) ~= 'number' or rule[index] < 0 then return false end
  end
  local traits = require('traits.' .. rule[1])
  return type(rule[3]) == 'string' and #rule <= 3 + #traits.numbers + #traits.flags
end

-- Returns the guards, or nothing if the text is damaged.
function rule_text.decode(text)
  local is_json, list = pcall(cjson.decode, text)
  if not is_json or type(list) ~= 'table' or text:find('[^!-~]') then return nil end
  for _, rule in ipairs(list) do
    if not is_rule(rule) then return nil end
  end
  return rules.decode_all(list)
end

local function encode_one(guard)
  local values = {}
  for index, name in ipairs(guard.traits.numbers) do values[index] = string.format(',%d', guard[name]) end
  for _, name in ipairs(guard.traits.flags) do values[#values + 1] = guard[name] and ',1' or ',0' end
  while values[#values] == ',0' do values[#values] = nil end
  return string.format('["%s","%s","%s"%s]', guard.kind, guard.action, guard.key, table.concat(values))
end

function rule_text.encode(guards)
  local texts = {}
  for index, guard in ipairs(guards) do texts[index] = encode_one(guard) end
  return '[' .. table.concat(texts, ',') .. ']'
end

return rule_text
