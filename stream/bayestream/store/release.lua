#!lua flags=allow-oom
-- Takes a process's name off the partitions that no other has claimed since.

local holders, process = KEYS[1], ARGV[1]
local held = redis.call('HGETALL', holders)
for i = 1, #held, 2 do
  if held[i + 1] == process then redis.call('HDEL', holders, held[i]) end
end
