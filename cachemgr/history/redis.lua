-- Run history in Redis. ARGV: the prefix of its keys, the function's name, its arguments.
--
--   runs           hash    id -> record
--   runs:<list>    zset    ids by their start: `all`, and one for each job, writer and pair of them
--   runs:lists     hash    id -> the names of its lists
--   runs:changes   stream  the id of each run that was written or dropped
--   runs:counts    hash    changes: how many there have been; runs: how many they have left

local call, runs, FIRST = redis.call, ARGV[1], 3
local all, lists, changes, counts = runs .. ":all", runs .. ":lists", runs .. ":changes", runs .. ":counts"
local NO_CHANGE = "0-0"
local unpack = unpack or table.unpack
local run = {}

local function count(name) return tonumber(call("HGET", counts, name) or 0) end

local function records_of(ids) return #ids > 0 and call("HMGET", runs, unpack(ids)) or {} end

local function unlist(id)
  for list in (call("HGET", lists, id) or ""):gmatch("%S+") do call("ZREM", runs .. ":" .. list, id) end
  call("HDEL", lists, id)
end

function run.record()
  local most_runs, most_changes = tonumber(ARGV[FIRST]), ARGV[FIRST + 1]
  local function note(id, growth)
    call("XADD", changes, "MAXLEN", most_changes, "*", "id", id)
    call("HINCRBY", counts, "changes", 1)
    call("HINCRBY", counts, "runs", growth)
  end
  local new, before = 0, count("changes")
  for at = FIRST + 2, #ARGV, 4 do
    local id, started, names, record = unpack(ARGV, at, at + 3)
    -- Out of memory, Redis refuses a script only if its first write could grow, as this one can.
    local added = call("HSET", runs, id, record)
    unlist(id)
    call("HSET", lists, id, names)
    for list in names:gmatch("%S+") do call("ZADD", runs .. ":" .. list, started, id) end
    note(id, added)
    new = new + added
  end
  for _, id in ipairs(call("ZRANGE", all, 0, -most_runs - 1)) do
    unlist(id)
    call("HDEL", runs, id)
    note(id, -1)
  end
  return {new, before, count("changes")}
end

function run.runs()
  local list, since, offset, limit = unpack(ARGV, FIRST)
  return records_of(call("ZREVRANGEBYSCORE", runs .. ":" .. list, "+inf", since, "LIMIT", offset, limit))
end

function run.get() return records_of({unpack(ARGV, FIRST)}) end

-- The first release noted no changes, so what it has written, or still writes, shows only in this number.
local function unnoted() return call("HLEN", runs) - count("runs") end

function run.mark()
  local last = call("XREVRANGE", changes, "+", "-", "COUNT", 1)[1]
  return {last and last[1] or NO_CHANGE, unnoted()}
end

function run.changes()
  local last, was_unnoted, limit = unpack(ARGV, FIRST)
  local known
  if last == NO_CHANGE then
    known = call("XLEN", changes) == count("changes")
  else
    known = #call("XRANGE", changes, last, last) == 1
  end
  if not known or tonumber(was_unnoted) ~= unnoted() then return false end
  local ids = {}
  for at, change in ipairs(call("XRANGE", changes, "(" .. last, "+", "COUNT", limit)) do
    last, ids[at] = change[1], change[2][2]
  end
  return {ids, records_of(ids), {last, unnoted()}}
end

-- Goes on after a run, or, if that has moved or gone, from the first with its start.
function run.scan()
  local limit, id, started = unpack(ARGV, FIRST)
  local rank = 0
  if id and call("ZSCORE", all, id) == started then
    rank = call("ZRANK", all, id) + 1
  elseif id then
    rank = call("ZCOUNT", all, "-inf", "(" .. started)
  end
  local ids = call("ZRANGE", all, rank, rank + limit - 1)
  return {ids, records_of(ids), #ids > 0 and {ids[#ids], call("ZSCORE", all, ids[#ids])} or {}}
end

return run[ARGV[2]]()
