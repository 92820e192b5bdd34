"""What SQL names besides files: a global frame, or what a DuckDB connection holds in memory."""

import sys
from typing import Any, NamedTuple

from cachemgr_client.fingerprint import Unfingerprintable, digest_value

SETTINGS = "DuckDB's settings"
_TABLE_PACKAGES = frozenset({"pandas", "polars", "pyarrow", "numpy", "duckdb", "_duckdb"})
_CATALOG = """
    select table_name, database_name, schema_name, sql, 'table' from duckdb_tables() where database_name in
        (select database_name from duckdb_databases() where path is null)
    union all select view_name, database_name, schema_name, sql, 'view' from duckdb_views() where not internal
    order by all
"""
_MACROS = """
    select function_name, database_name, schema_name, parameters::varchar || macro_definition, 'macro'
    from duckdb_functions() where not internal and macro_definition is not null order by all
"""
_SETTINGS = """
    select name, value from duckdb_settings() where lower(name) in ('calendar', 'default_collation',
        'default_null_order', 'default_order', 'ieee_floating_point_ops', 'integer_division', 'schema',
        'preserve_identifier_case', 'preserve_insertion_order', 'search_path', 'file_search_path', 'timezone')
    union all select name, value from duckdb_variables() order by all
"""


class Entry(NamedTuple):
    name: str
    database: str
    schema: str
    definition: str | None
    kind: str

    @property
    def holds_rows(self) -> bool:
        """A registered frame is a view whose definition says nothing of its rows."""
        return self.kind == "table" or (self.kind == "view" and _is_registered(self.definition or ""))


def _is_registered(definition: str) -> bool:
    return not definition or any(word in definition for word in ("_scan(", "python_"))


def is_table(value: object) -> bool:
    if type(value) is dict:
        return bool(value) and all(map(is_table, value.values()))
    return any(str(base.__module__).partition(".")[0] in _TABLE_PACKAGES for base in type(value).__mro__)


def variable(name: str) -> object:
    module, _, attribute = name.rpartition(".")
    try:
        return digest_value(getattr(sys.modules.get(module or "__main__"), attribute))
    except (AttributeError, Unfingerprintable) as error:
        raise ValueError(str(error)) from None


def catalog(connection: Any, *, macros: bool) -> list[Entry]:
    queries = (_CATALOG, _MACROS) if macros else (_CATALOG,)
    return [Entry(*row) for query in queries for row in connection.sql(query).fetchall()]


def default_connection() -> Any:
    import duckdb

    found = duckdb.default_connection
    return found() if callable(found) else found


def table(name: str) -> object:
    """A macro's name ends in `()`."""
    try:
        connection = default_connection()
        if name == SETTINGS:
            return [list(row) for row in connection.sql(_SETTINGS).fetchall()]
        entries = catalog(connection, macros=name.endswith("()"))
        return [_state(connection, each) for each in entries if each.name.lower() == name.removesuffix("()")]
    except Exception as error:  # DuckDB is absent, or the connection is closed or in a failed transaction
        raise ValueError(str(error)) from None


def _state(connection: Any, entry: Entry) -> list[Any]:
    if not entry.holds_rows:
        return list(entry)
    path = ".".join(
        '"{}"'.format(part.replace('"', '""')) for part in (entry.database, entry.schema, entry.name)
    )
    columns = connection.sql(f"describe {path}").fetchall()
    rows = f"select row_number() over () as position, to_json(_row)::varchar as text from {path} as _row"
    content = connection.sql(
        f"select count(*), bit_xor(md5_number(position || text)) from ({rows})"
    ).fetchall()
    return [entry.database, entry.schema, repr(columns), repr(content)]
