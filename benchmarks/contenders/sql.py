"""DuckDB, with no cache. Each job is the query that a user of SQL would write."""

import sys

import duckdb

LINES = "read_csv($path, delim='|', header=false, all_varchar=true)"
FIELDS = "read_csv($path, delim=' ', header=false, all_varchar=true)"
TOTALS = {
    "log": f"""SELECT split_part(column5, ' ', 2) AS key, count(*) AS total FROM {FIELDS}
               WHERE column6::INT >= 400 GROUP BY key""",
    "words": f"""SELECT key, count(*) AS total
                 FROM (SELECT unnest(string_split(column0, ' ')) AS key FROM {LINES}) GROUP BY key""",
    "app": f"SELECT column03 AS key, sum(column04[:-3]::INT) AS total FROM {FIELDS} GROUP BY key",
}

job, path = sys.argv[1:]
query = f"{TOTALS[job]} ORDER BY total DESC, key DESC LIMIT 10"
print(duckdb.execute(query, {"path": path}).fetchall())
