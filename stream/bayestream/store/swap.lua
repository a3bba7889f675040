#!lua flags=allow-oom
-- Replaces the model with the staged one. Returns 1 when nothing is left to do.
--
-- The first call sets the new epoch, which fences every worker, and settles the outcome. A model of more
-- keys than one call may touch is marked "swapping", and whoever next finds it so makes the next call.
--include checks.lua

local meta, owner, tables, staged_tables = unpack(KEYS, 1, 4)
local prefix, staged_prefix, action, epoch, packed_hashes = unpack(ARGV)
local budget = 2000

-- Takes names out of a hash of tables. Returns whether it is now empty.
local function work_through(names, handle)
  while budget > 0 and redis.call('EXISTS', names) == 1 do
    local some = redis.call('HRANDFIELD', names, 200)
    for _, name in ipairs(some) do handle(name) end
    redis.call('HDEL', names, unpack(some))
    budget = budget - #some
  end
  return redis.call('EXISTS', names) == 0
end

local function begin()
  for number = 5, #KEYS do redis.call('UNLINK', KEYS[number]) end
  redis.call('UNLINK', meta)
  for name, hash in pairs(cmsgpack.unpack(packed_hashes)) do
    for cell, value in pairs(hash) do redis.call('HSET', prefix .. name, cell, value) end
  end
  redis.call('HSET', meta, 'swapping', 'out')
end

require_commands('DEL EXISTS HDEL HGET HRANDFIELD HSET RENAME SET UNLINK')
require_type('hash', tables, staged_tables)

local phase = redis.call('HGET', meta, 'swapping')
if action == 'create' then
  if redis.call('EXISTS', meta) == 0 then
    redis.call('DEL', owner)
    begin()
    redis.call('HSET', meta, 'swapping', 'clear')
  end
elseif action == 'prepare' and not phase then
  redis.call('SET', owner, epoch)
  return work_through(staged_tables, function(name) redis.call('UNLINK', staged_prefix .. name) end) and 1 or 0
elseif action == 'swap' then
  if redis.call('GET', owner) ~= epoch then return redis.error_reply('ERR another import or reset has begun') end
  redis.call('DEL', owner)
  begin()
end

phase = redis.call('HGET', meta, 'swapping')
if (phase == 'out' or phase == 'clear') and work_through(tables, function(name) redis.call('UNLINK', prefix .. name) end) then
  phase = phase == 'out' and 'in'
end
if phase == 'in' and work_through(staged_tables, function(name)
  if redis.call('EXISTS', staged_prefix .. name) == 1 then
    redis.call('RENAME', staged_prefix .. name, prefix .. name)
    redis.call('HSET', tables, name, redis.call('HGET', staged_tables, name))
  end
end) then
  phase = false
end
if phase then redis.call('HSET', meta, 'swapping', phase) else redis.call('HDEL', meta, 'swapping') end
return (phase or action == 'prepare') and 0 or 1
