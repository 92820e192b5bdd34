-- Every change to the Redis index and leases, so that each is atomic across server processes.
-- ARGV: the namespace, the function's name, whether the index must have been reconciled, its arguments.
--
--   prefix:<digest>  hash   origin id -> the entries of its variants, joined
--   prefix:<table>   hash   the start of a pack's key -> its entry
--   places           hash   key -> "size origin prefix file"
--   keys             zset   for paging in key order
--   expiry           zset   key, by the time that it expires
--   ranks            hash   key -> its member of `priority`
--   priority         zset   standings by priority; a member starts with its last use, which breaks ties
--   usage            hash   items, bytes, clock, reconciled
--
-- An entry is two msgpack values: its own length as 8 hexadecimal digits, and [key, file, size, record].
-- Entries are filed by prefix so that a lookup is one read for each prefix in use, however many origins
-- it has.

local call, space, FIRST = redis.call, ARGV[1], 4
local places, keys = space .. "places", space .. "keys"
local expiry, ranks, priority = space .. "expiry", space .. "ranks", space .. "priority"
local usage, departures, departed = space .. "usage", space .. "departures", space .. "departed"
local DIGEST, ORIGIN, KEY_OFFSET = 64, 32, 12
local unpack = unpack or table.unpack
local run = {}

local function split(joined, width)
  local parts = {}
  for at = 1, #joined, width do parts[#parts + 1] = joined:sub(at, at + width - 1) end
  return parts
end

local function place_of(key)
  local size, origin, prefix, name = (call("HGET", places, key) or ""):match("^(%d+) (%x+) (%x+) (.*)$")
  return size, origin, size and space .. "prefix:" .. prefix, name
end

-- The key's entry, and those of the other variants.
local function cut(key, origin, shelf)
  local joined, at = call("HGET", shelf, origin) or "", 1
  while at <= #joined do
    local after = at + tonumber(joined:sub(at + 1, at + 8), 16)
    if joined:sub(at + KEY_OFFSET, at + KEY_OFFSET + DIGEST - 1) == key then
      return joined:sub(at, after - 1), joined:sub(1, at - 1) .. joined:sub(after)
    end
    at = after
  end
  return "", joined
end

local function fetch(wanted)
  local found = {}
  for _, key in ipairs(wanted) do
    local size, origin, shelf = place_of(key)
    if size then found[#found + 1] = cut(key, origin, shelf) end
  end
  return found
end

function run.find()
  local origins, found = split(ARGV[FIRST], ORIGIN), {}
  for _, prefix in ipairs(split(ARGV[FIRST + 1], DIGEST)) do
    local shelf = space .. "prefix:" .. prefix
    if call("EXISTS", shelf) == 1 then
      for _, joined in ipairs(call("HMGET", shelf, unpack(origins))) do
        if joined then found[#found + 1] = joined end
      end
    end
  end
  return found
end

function run.shelves()
  local found = {}
  for at = FIRST, #ARGV do found[#found + 1] = table.concat(call("HVALS", space .. "prefix:" .. ARGV[at])) end
  return found
end

function run.get() return fetch({unpack(ARGV, FIRST)}) end

function run.page()
  return fetch(call("ZRANGEBYLEX", keys, "(" .. ARGV[FIRST], "+", "LIMIT", 0, ARGV[FIRST + 1]))
end

function run.expired()
  return fetch(call("ZRANGEBYSCORE", expiry, "-inf", ARGV[FIRST], "LIMIT", 0, ARGV[FIRST + 1]))
end

-- Out of memory, Redis refuses only a script's first write, and only one that could grow.
local function refuse_if_full() call("HINCRBY", usage, "items", 0) end

-- For what reading and freeing space depend on: after a deletion, the script may write anything.
local function go_on_if_full() call("HDEL", usage, "") end

local function rank(key, score, member)
  local former = call("HGET", ranks, key)
  if former then call("ZREM", priority, former) end
  if member == "" then return call("HDEL", ranks, key) end
  call("HSET", ranks, key, member)
  call("ZADD", priority, score, member)
end

local function remove(key)
  local size, origin, shelf = place_of(key)
  local entry, others = cut(key, origin, shelf)
  if others == "" then call("HDEL", shelf, origin) else call("HSET", shelf, origin, others) end
  call("HDEL", places, key)
  call("ZREM", keys, key)
  call("ZREM", expiry, key)
  rank(key, 0, "")
  call("HINCRBY", usage, "items", -1)
  call("HINCRBY", usage, "bytes", "-" .. size)
  return entry
end

local function file(replacing)
  local replaced = {}
  if replacing then refuse_if_full() else go_on_if_full() end
  for at = FIRST, #ARGV, 7 do
    local key, entry, place, description, expires, score, member = unpack(ARGV, at, at + 6)
    local known = call("HGET", places, key)
    -- The same file may be filed as an earlier release counted and placed it.
    if replacing or not known or (known ~= place and known:match("%S+$") == place:match("%S+$")) then
      if known then replaced[#replaced + 1] = remove(key) end
      call("HSET", places, key, place)
      local size, origin, shelf = place_of(key)
      call("HSET", shelf, origin, (call("HGET", shelf, origin) or "") .. entry)
      call("ZADD", keys, 0, key)
      if expires ~= "" then call("ZADD", expiry, expires, key) end
      rank(key, score, member)
      call("HDEL", departures, description)
      call("ZREM", departed, description)
      call("HINCRBY", usage, "items", 1)
      call("HINCRBY", usage, "bytes", size)
    end
  end
  return replaced
end

function run.add() return file(true) end

function run.adopt() return file(false) end

function run.drop()
  local dropped = {}
  go_on_if_full()
  for at = FIRST, #ARGV, 2 do
    local _, _, _, name = place_of(ARGV[at])
    if name == ARGV[at + 1] then remove(ARGV[at]) end
    dropped[#dropped + 1] = name == ARGV[at + 1] and 1 or 0
  end
  return dropped
end

function run.reconciled()
  go_on_if_full()
  return call("HSET", usage, "reconciled", 1)
end

function run.usage() return call("HMGET", usage, "items", "bytes", "clock") end

function run.advance_clock()
  go_on_if_full()
  if tonumber(ARGV[FIRST]) > tonumber(call("HGET", usage, "clock") or 0) then
    call("HSET", usage, "clock", ARGV[FIRST])
  end
end

function run.standings() return call("HMGET", ranks, unpack(ARGV, FIRST)) end

function run.update_standings()
  for at = FIRST, #ARGV, 3 do
    if call("HEXISTS", ranks, ARGV[at]) == 1 then rank(unpack(ARGV, at, at + 2)) end
  end
end

function run.lowest() return call("ZRANGE", priority, ARGV[FIRST], ARGV[FIRST + 1]) end

function run.note_departures()
  -- Notes would take up the memory that these removals have just freed.
  if type(redis.pcall("HINCRBY", usage, "items", 0)) == "table" then return end
  for at = FIRST + 1, #ARGV, 2 do
    call("HSET", departures, ARGV[at], ARGV[at + 1])
    call("ZADD", departed, call("HINCRBY", usage, "departures", 1), ARGV[at])
  end
  for _, key in ipairs(call("ZRANGE", departed, 0, "-" .. ARGV[FIRST])) do
    call("HDEL", departures, key)
    call("ZREM", departed, key)
  end
end

function run.departures() return call("HMGET", departures, unpack(ARGV, FIRST)) end

-- A lease is a hash of holder and until. The manager's clock ends it; Redis only clears it away later.
local function each_lease(action)
  local holder, now, finish, life = unpack(ARGV, FIRST, FIRST + 3)
  local results = {}
  for at = FIRST + 4, #ARGV do
    local lease = space .. "lease:" .. ARGV[at]
    local state = call("HMGET", lease, "holder", "until")
    local held = state[2] and tonumber(state[2]) > tonumber(now)
    local result = action(state[1] == holder, held, lease)
    if result and finish ~= "" then
      call("HSET", lease, "holder", holder, "until", finish)
      call("EXPIRE", lease, life)
    end
    results[#results + 1] = result and 1 or 0
  end
  return results
end

function run.claim() return each_lease(function(ours, held) return ours or not held end) end

function run.renew() return each_lease(function(ours) return ours end) end

function run.release() return each_lease(function(ours, _, lease) return ours and call("DEL", lease) end) end

function run.held() return each_lease(function(_, held) return held end) end

if ARGV[3] == "1" and call("HEXISTS", usage, "reconciled") == 0 then
  return redis.error_reply("UNRECONCILED the index has not been compared with the store")
end
return run[ARGV[2]]()
