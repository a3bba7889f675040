#!lua
-- Writes one page of an import beside the live model.
--include checks.lua
--include changes.lua

local owner, tables = unpack(KEYS, 1, 2)
local prefix, epoch, page_bytes, packed_changes = unpack(ARGV)
if redis.call('GET', owner) ~= epoch then refuse('ERR another import or reset has begun') end
local changes = cmsgpack.unpack(packed_changes)
perform(prefix, tables, changes, plan(prefix, changes, 1), tonumber(page_bytes))
