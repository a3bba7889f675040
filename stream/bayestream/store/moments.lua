-- The merge of moments, as in tables/moments.py. It adds to the `merges` of changes.lua.

local SWAMPED, MOMENTS = 1e-4, {'n', 'mean', 'm2'}

local function merged(n, mean, m2, more, its_mean, its_m2)
  local total, gap = n + more, its_mean - mean
  if total <= ROUNDING * n then return 0, 0, 0 end
  local spread = m2 + its_m2 + gap * gap * (n * more / total)
  return total, mean + gap * (more / total), spread > 1e-13 * m2 and spread or 0
end

local function moments_in(n, mean, m2, key, now, half_life)
  local count, time = number_in(n or 0, key, now, half_life)
  return count, number_in(mean or 0, key), number_in(m2 or 0, key, now, half_life), time
end

-- `tostring` would round a number to 14 digits.
local function exactly(value)
  return type(value) == 'number' and string.format('%.17g', value) or value
end

-- All of a class's bands together, as the change `bands` leaves them.
local function pooled(bands, now, half_life)
  local flat, cells, n, mean, m2 = redis.call('HGETALL', bands.key), {}, 0, 0, 0
  for i = 1, #flat, 2 do cells[flat[i]] = flat[i + 1] end
  for i, cell in ipairs(bands.cells) do cells[cell] = exactly(bands.results[i]) end
  for cell, count in pairs(cells) do
    local band = string.match(cell, '^n(:.+)$')
    if band then n, mean, m2 = merged(n, mean, m2, moments_in(count, cells['mean' .. band], cells['m2' .. band], bands.key, now, half_life)) end
  end
  return n, mean, m2
end

function merges.moments(key, cells, values, as_of, half_life, before)
  local stored, now = read(key, cells), as_of[1]
  if cells[1] == 'n:unbanded' and redis.call('EXISTS', key) == 0 then
    stored[1], stored[2], stored[3] = unpack(read((string.gsub(key, '}:bands:', '}:counts:', 1)), MOMENTS), 1, 3)
  end
  for i = 1, #cells, 3 do
    local n, mean, m2, time = moments_in(stored[i], stored[i + 1], stored[i + 2], key, now, half_life)
    local weight, most = now and 0.5 ^ ((time - now) / half_life) or 1, m2
    for at = 2 * i - 1, math.min(2 * i + 2, #values), 3 do
      n, mean, m2 = merged(n, mean, m2, values[at] * weight, values[at + 1], values[at + 2] * weight)
      most = math.max(most, m2)
    end
    if m2 < SWAMPED * most and before.key == string.gsub(key, '}:counts:', '}:bands:', 1) and cells[i] == 'n' then
      local afresh = {pooled(before, time, half_life)}
      if math.abs(afresh[1] - n) <= 1e-6 * n then n, mean, m2 = unpack(afresh) end
    end
    local is_kept = n > 0
    stored[i], stored[i + 1], stored[i + 2] = is_kept and (now and dated(n, time) or n), is_kept and mean, is_kept and (now and dated(m2, time) or m2)
  end
  return stored
end
