#!lua flags=no-writes
-- Reads several small hashes at one instant.
local hashes = {}
for number, key in ipairs(KEYS) do hashes[number] = redis.call('HGETALL', key) end
return hashes
