#!lua
-- Adds one worker's changes, moves its offsets and appends to the feed: all of it, or nothing.
--include checks.lua
--include changes.lua
--include moments.lua

local meta, claims, marks, feed, tables, workers, history, metrics, last_read, classes = unpack(KEYS, 1, 10)
local prefix, epoch, token, next_token, half_life, page_bytes, worker, status, packed_moves, packed_changes = unpack(ARGV)
local FEED_BYTES, FEED_ENTRY_BYTES, HISTORY_POINTS, HISTORY_SECONDS, GONE_SECONDS = 32e6, 8e3, 900, 2, 300

local head = redis.call('HMGET', meta, 'epoch', 'feed_end', 'feed_stamp', 'history_at')
if head[1] ~= epoch then refuse('STALE the model was reset, imported or removed') end
-- A move is {claim, hash of offsets, partition, from, to, mark, last read}. Offsets stay strings, as Lua would round them.
local moves = cmsgpack.unpack(packed_moves)
for _, move in ipairs(moves) do
  if redis.call('HGET', claims, move[1]) ~= token or redis.call('HGET', prefix .. move[2], move[3]) ~= move[4] then
    refuse('STALE the claim on ' .. move[1] .. ' was taken over, or Redis went back in time')
  end
end
require_commands('HDEL HMGET HSET XADD')
require_type('hash', claims, marks, tables, workers, metrics, last_read, classes)
require_type('stream', feed, history)

local now = tonumber(redis.call('TIME')[1])

local others = status ~= '' and redis.call('HGETALL', workers)

local function report_status()
  for i = 1, others and #others or 0, 2 do
    local heard = tonumber(string.match(others[i + 1], '^%d+')) or 0
    if now - heard > GONE_SECONDS then redis.call('HDEL', workers, others[i]) end
  end
  if others then redis.call('HSET', workers, worker, now .. ' ' .. status) end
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
    if move[7] ~= '' then redis.call('HSET', last_read, move[1], move[7]) end
  end
  redis.call('HSET', meta, 'feed_end', id, 'feed_stamp', next_token, 'saved_at', now)

  local sums = redis.call('HMGET', metrics, 'records', 'rejected', 'scored', 'errors', 'loss', 'unanswered', 'blank')
  for i = 1, #sums do
    local sum = tonumber(sums[i]) or 0
    sums[i] = math.abs(sum) < math.huge and sum or 0
  end
  redis.call('HSET', metrics, 'records', sums[1], 'rejected', sums[2])
  redis.call('HSET', tables, 'metrics', 'hash')
  -- As `quality` in models/metrics.py.
  local scored, answered = sums[3], sums[3] - sums[6]
  sums[4], sums[5] = sums[4] - sums[6], sums[5] + sums[7] * math.log(math.max(redis.call('HLEN', classes), 2) / 2)
  local ratios = {accuracy = {answered - sums[4], answered}, log_loss = {sums[5], scored}, coverage = {answered, scored}}
  for name, ratio in pairs(ratios) do
    if ratio[2] > 0 then redis.call('HSET', metrics, name, ratio[1] / ratio[2]) else redis.call('HDEL', metrics, name) end
  end
  if now - (tonumber(head[4]) or 0) >= HISTORY_SECONDS then
    redis.call('XADD', history, 'MAXLEN', HISTORY_POINTS, '*', 'sums', '[' .. table.concat(sums, ',') .. ']')
    redis.call('HSET', meta, 'history_at', now)
  end
  report_status()
  return {id, next_token, head[3]}
end
report_status()
return {head[2], head[3], ''}
