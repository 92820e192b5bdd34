"""Records as a table in memory."""

from collections.abc import Iterator
from typing import Any

from cachemgr_client.extras import require
from cachemgr_client.outputs.rows import Rows, column_of, names_in

_EXACT_IN_A_FLOAT = 1 << 53


def to_arrow(batches: Iterator[list[Any]]) -> Any:
    return _table(batches, "to_arrow")


def to_polars(batches: Iterator[list[Any]]) -> Any:
    polars = require("polars", "to_polars")
    return polars.from_arrow(_table(batches, "to_polars"))


def to_pandas(batches: Iterator[list[Any]]) -> Any:
    """Not by way of Arrow: a frame can hold any object, and a list stays a list."""
    pandas = require("pandas", "to_pandas")
    columns: dict[str, list[Any]] = {}
    count = 0
    for rows in map(Rows("to_pandas").of, batches):
        for name in names_in(rows):
            if name not in columns:
                columns[name] = [None] * count
        for name, values in columns.items():
            values += column_of(rows, name)
        count += len(rows)
    series = {name: _series(pandas, columns.pop(name)) for name in list(columns)}
    return pandas.DataFrame(series, index=pandas.RangeIndex(count))


def _series(pandas: Any, values: list[Any]) -> Any:
    """Left to itself, pandas makes floats of integers beside a gap or a float, and so rounds long ones."""
    kinds = set(map(type, values))
    gaps = kinds & {type(None), type(pandas.NA)}
    if gaps and kinds - gaps in ({int}, {bool}):
        return pandas.Series(pandas.array(values))
    if {int, float} <= kinds and any(type(v) is int and abs(v) > _EXACT_IN_A_FLOAT for v in values):
        return pandas.Series(values, dtype=object)
    return pandas.Series(values)


def _table(batches: Iterator[list[Any]], call: str) -> Any:
    arrow = require("pyarrow", call)
    from cachemgr_client.outputs.columns import Columns

    columns = Columns(call)
    tables = [columns.table(rows) for rows in map(Rows(call).of, batches) if rows]
    schema = columns.schema()
    if not schema.names:
        return schema.empty_table()
    return arrow.concat_tables(columns.widened(table, schema) for table in tables)
