std = "lua51"
max_line_length = 120
read_globals = {"redis", "cjson"}

-- Only a script has the call's arguments. A module gets them in its context.
for _, folder in ipairs({"lua/worker", "lua/admin", "migration/lua/*.lua"}) do
  files["dq_middleware/store/" .. folder] = {read_globals = {"args"}}
end
