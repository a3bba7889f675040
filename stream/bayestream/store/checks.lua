-- Redis never rolls back, so a script makes sure before its first write that no later call can fail.

local function refuse(reason)
  error({err = reason})
end

-- Each command with as many arguments as it needs.
local ARGUMENTS = {
  EXISTS = 1, HDEL = 2, HGET = 2, HGETALL = 1, HLEN = 1, HMGET = 2, HRANDFIELD = 1, HSET = 3, HSETNX = 3, DEL = 1,
  RENAME = 2, SET = 2, SETRANGE = 3, UNLINK = 1, XADD = 4,
}

local function require_commands(commands)
  local key = KEYS[1]
  for command in string.gmatch(commands, '%S+') do
    if not redis.acl_check_cmd(command, unpack({key, key, key, key}, 1, ARGUMENTS[command])) then
      refuse('NOPERM this user may not run ' .. command)
    end
  end
end

local function require_type(kind, ...)
  for _, key in ipairs({...}) do
    local found = redis.call('TYPE', key).ok
    if found ~= kind and found ~= 'none' then
      refuse('ERR ' .. key .. ' is a ' .. found .. ', not a ' .. kind .. '. Delete it, or run bayestream import or reset.')
    end
  end
end
