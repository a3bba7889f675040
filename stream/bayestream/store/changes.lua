-- Applies changes (see tables/changes.py) in two steps. Redis never rolls back, so `plan` only reads and
-- checks, and `perform` only writes.

local CHUNK = 3000 -- unpack() fails near 8,000 values
local ROUNDING = 1e-9 -- as in tables/sparse.py

-- Keys that the changes planned so far have dropped. To the later ones they are empty.
local dropped = {}

-- A cell of a model that forgets is "count@time".
local function number_in(stored, key, now, half_life)
  local count, time = string.match(stored, '^(.+)@(.+)$')
  count, time = tonumber(count or stored), tonumber(time or now or 0)
  if not (count and time) then
    refuse('ERR ' .. key .. ' holds a value that is not a number. Mend it, or run bayestream import or reset.')
  end
  if not now then return count end
  local latest = math.max(now, time)
  return count * 0.5 ^ ((latest - time) / half_life), latest
end

local function read(key, cells)
  if dropped[key] then return {} end
  if #cells <= CHUNK then return redis.call('HMGET', key, unpack(cells)) end
  local stored = {}
  for first = 1, #cells, CHUNK do
    local chunk = redis.call('HMGET', key, unpack(cells, first, math.min(first + CHUNK - 1, #cells)))
    for i = 1, #chunk do stored[first + i - 1] = chunk[i] end
  end
  return stored
end

local function dated(count, time)
  return string.format('%.17g@%.17g', count, time)
end

-- Each merge returns the cells' new values, with false for a cell that goes. `before` is the change before this one.
local merges = {}

function merges.add(key, cells, values, as_of, half_life)
  local stored, now, tonumber = read(key, cells), as_of[1], tonumber
  for i = 1, #cells do
    local old, amount, time = stored[i], values[i], now
    if not old then
      old = 0
    elseif now then
      old, time = number_in(old, key, now, half_life)
      amount = amount * 0.5 ^ ((time - now) / half_life)
    else
      old = tonumber(old) or number_in(old, key)
    end
    local new = old + amount
    stored[i] = new > ROUNDING * old and (now and dated(new, time) or new)
  end
  return stored
end

function merges.sum(key, cells, values)
  local stored = read(key, cells)
  for i = 1, #cells do
    stored[i] = values[i] + (stored[i] and (tonumber(stored[i]) or number_in(stored[i], key)) or 0)
  end
  return stored
end

function merges.set(key, _, values, as_of)
  redis.call('HLEN', key) -- fails if the key is not a hash
  for i = 1, #as_of do
    if as_of[i] == as_of[i] then values[i] = dated(values[i], as_of[i]) end
  end
  return values
end

function merges.swap(key, cells, values)
  local stored = read(key, cells)
  for i = 1, #cells do
    local held = number_in(stored[i] or '0', key)
    if held ~= values[i] and held ~= values[#cells + i] then refuse('STALE another worker spelled a new class another way') end
    stored[i] = values[i]
  end
  return stored
end

function merges.remove(key, cells)
  local stored = read(key, cells)
  for i = 1, #cells do stored[i] = false end
  return stored
end

function merges.softmax(key, cells, log_priors, _, _, before)
  redis.call('HLEN', key)
  local evidence = before.results
  local chances, best, total = {}, -math.huge, 0
  for i = 1, #cells do best = math.max(best, log_priors[i] + evidence[i]) end
  for i = 1, #cells do
    chances[i] = best > -math.huge and math.exp(log_priors[i] + evidence[i] - best) or 0
    total = total + chances[i]
  end
  for i = 1, #cells do chances[i] = total > 0 and chances[i] / total or 0 end
  return chances
end

local function check_patches(key, patches)
  redis.call('STRLEN', key)
  for _, patch in ipairs(patches) do
    local start, expected = patch[1], patch[3]
    if #expected > 0 and redis.call('GETRANGE', key, start, start + #expected - 1) ~= expected then
      refuse('STALE another worker changed the same record')
    end
  end
end

local function plan(prefix, changes, half_life)
  require_commands('EXISTS HDEL HGETALL HLEN HSET SETRANGE UNLINK')
  local results, before = {}, {}
  for number, change in ipairs(changes) do
    local key, merge = prefix .. change[1], change[2]
    if merge == 'drop' then dropped[key] = true end
    if merge == 'patch' then check_patches(key, change[6]) end
    results[number] = merges[merge] and merges[merge](key, change[3], change[4], change[5], half_life, before) or {}
    before = {key = key, cells = change[3], results = results[number]}
  end
  return results
end

local function in_chunks(command, key, arguments)
  for first = 1, #arguments, 2 * CHUNK do
    redis.call(command, key, unpack(arguments, first, math.min(first + 2 * CHUNK - 1, #arguments)))
  end
end

-- Redis searches a hash of up to 512 fields from end to end, at four times the cost of a real hash table.
-- One long field makes it switch for good.
local LONG_FIELD = string.rep(' ', 300)
local function speed_up(key)
  local size = redis.call('HLEN', key)
  if size > 32 and size <= 512 then
    redis.call('HSET', key, LONG_FIELD, 0)
    redis.call('HDEL', key, LONG_FIELD)
  end
end

-- `tables` is a hash of each table's name -> "hash" or "page".
local function perform(prefix, tables, changes, results, page_bytes)
  local kept = {}
  for number, change in ipairs(changes) do
    local name, merge = change[1], change[2]
    local key = prefix .. name
    if merge == 'drop' then
      redis.call('UNLINK', key)
      redis.call('HDEL', tables, name)
    elseif merge == 'patch' then
      -- A string that grows bit by bit ends up with twice the memory it needs.
      if redis.call('EXISTS', key) == 0 then redis.call('SETRANGE', key, page_bytes - 1, '\0') end
      for _, patch in ipairs(change[6]) do redis.call('SETRANGE', key, patch[1], patch[2]) end
    else
      local cells, values, written, removed, size = change[3], results[number], {}, {}, 0
      for i = 1, #cells do
        if values[i] then
          written[size + 1], written[size + 2], size = cells[i], values[i], size + 2
        else
          removed[#removed + 1] = cells[i]
        end
      end
      in_chunks('HSET', key, written)
      in_chunks('HDEL', key, removed)
      if merge == 'add' then speed_up(key) end
    end
    kept[name] = merge == 'patch' and 'page' or merge ~= 'drop' and 'hash' or nil
  end
  local listed = {}
  for name, shape in pairs(kept) do listed[#listed + 1], listed[#listed + 2] = name, shape end
  in_chunks('HSET', tables, listed)
end
