#!lua
-- Adds one worker's changes, moves its offsets and appends to the feed: all of it, or nothing.
--include changes.lua

local meta, claims, marks, feed, tables, workers, history, metrics = unpack(KEYS, 1, 8)
local prefix, epoch, token, next_token, half_life, page_bytes, worker, status, packed_moves, packed_changes = unpack(ARGV)
local FEED_BYTES, FEED_ENTRY_BYTES, HISTORY_POINTS, HISTORY_SECONDS, GONE_SECONDS = 32e6, 8e3, 900, 2, 300

local head = redis.call('HMGET', meta, 'epoch', 'feed_end', 'feed_stamp', 'history_at')
if head[1] ~= epoch then refuse('STALE the model was reset, imported or removed') end
-- A move is {claim, hash of offsets, partition, from, to, mark}. Offsets stay strings, as Lua would round them.
local moves = cmsgpack.unpack(packed_moves)
for _, move in ipairs(moves) do
  if redis.call('HGET', claims, move[1]) ~= token or redis.call('HGET', prefix .. move[2], move[3]) ~= move[4] then
    refuse('STALE the claim on ' .. move[1] .. ' was taken over, or Redis went back in time')
  end
end
for _, command in ipairs({{'XADD', feed, '*', 'a', 'b'}, {'HDEL', meta, 'a'}, {'UNLINK', meta}, {'SETRANGE', meta, 0, 'a'}}) do
  if not redis.acl_check_cmd(unpack(command)) then refuse('NOPERM this user may not run ' .. command[1]) end
end
local now = tonumber(redis.call('TIME')[1])

if status ~= '' then
  local others = redis.call('HGETALL', workers)
  for i = 1, #others, 2 do
    if now - tonumber(string.match(others[i + 1], '^%d+')) > GONE_SECONDS then redis.call('HDEL', workers, others[i]) end
  end
  redis.call('HSET', workers, worker, now .. ' ' .. status)
end

if next_token ~= token then
  local changes = cmsgpack.unpack(packed_changes)
  local results = plan(prefix, changes, tonumber(half_life))

  -- An entry's id is the feed's length in bytes, so that trimming by id bounds its memory.
  local packed_results = cmsgpack.pack(results)
  local feed_end = tonumber(head[2]) + math.max(#packed_changes + #packed_results, FEED_ENTRY_BYTES)
  local id, oldest = string.format('%d', feed_end), string.format('%d', math.max(feed_end - FEED_BYTES, 0))
  redis.call('XADD', feed, 'MINID', oldest, id, 'after', head[3], 'stamp', next_token, 'worker', worker,
    'changes', packed_changes, 'results', packed_results)
  perform(prefix, tables, changes, results, tonumber(page_bytes))
  for _, move in ipairs(moves) do
    redis.call('HSET', prefix .. move[2], move[3], move[5])
    redis.call('HSET', claims, move[1], next_token)
    redis.call('HSET', marks, move[1], move[6])
  end
  redis.call('HSET', meta, 'feed_end', id, 'feed_stamp', next_token, 'saved_at', now)

  local sums = redis.call('HMGET', metrics, 'records', 'rejected', 'scored', 'errors', 'loss')
  for i = 1, #sums do sums[i] = tonumber(sums[i]) or 0 end
  redis.call('HSET', metrics, 'records', sums[1], 'rejected', sums[2])
  redis.call('HSET', tables, 'metrics', 'hash')
  if sums[3] > 0 then
    redis.call('HSET', metrics, 'accuracy', 1 - sums[4] / sums[3], 'log_loss', sums[5] / sums[3])
  else
    redis.call('HDEL', metrics, 'accuracy', 'log_loss')
  end
  if now - (tonumber(head[4]) or 0) >= HISTORY_SECONDS then
    redis.call('XADD', history, 'MAXLEN', HISTORY_POINTS, '*', 'sums', cjson.encode(sums))
    redis.call('HSET', meta, 'history_at', now)
  end
  return {id, next_token, head[3]}
end
return {head[2], head[3], ''}
