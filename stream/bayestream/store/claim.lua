#!lua
-- Fences the partitions' former owners. Returns, for each partition, its offset, its mark and who was holding it.
--include checks.lua

local meta, claims, marks, holders = unpack(KEYS)
local prefix, epoch, token, process, packed_claims, packed_facts = unpack(ARGV)

if redis.call('HGET', meta, 'epoch') ~= epoch then refuse('STALE the model was reset or imported') end
require_commands('HSET HSETNX')
require_type('hash', unpack(KEYS))
for name, value in pairs(cmsgpack.unpack(packed_facts)) do redis.call('HSET', meta, name, value) end

local claimed = {}
-- A claim is {name, hash of offsets, partition, offset if there is none, mark if there is none}.
for number, claim in ipairs(cmsgpack.unpack(packed_claims)) do
  local holder = redis.call('HGET', holders, claim[1]) or process
  redis.call('HSET', holders, claim[1], process)
  redis.call('HSET', claims, claim[1], token)
  redis.call('HSETNX', prefix .. claim[2], claim[3], claim[4])
  redis.call('HSETNX', marks, claim[1], claim[5])
  claimed[number] = {redis.call('HGET', prefix .. claim[2], claim[3]), redis.call('HGET', marks, claim[1]), holder}
end
return claimed
