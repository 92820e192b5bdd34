"""The rows of pandas, Polars and Arrow tables, as dicts of Python's own values."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.extras import require

_SLICE_ROWS = 4096


def frame_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    libraries = {kind.__module__.partition(".")[0] + "." + kind.__name__ for kind in type(frame).__mro__}
    if "pandas.DataFrame" in libraries:
        return _pandas_rows(frame)
    if "polars.LazyFrame" in libraries:
        return frame_rows(frame.collect())
    if "polars.DataFrame" in libraries:
        return (row for row in frame.iter_rows(named=True))
    if not hasattr(frame, "__arrow_c_stream__") or any(name.endswith(".Series") for name in libraries):
        raise InputError(
            f"from_frame takes a pandas, Polars or Arrow table, not a {type(frame).__name__}. "
            "For other records, use from_items."
        )
    reader = require("pyarrow", "from_frame").RecordBatchReader.from_stream(frame)
    _refuse_repeats(reader.schema.names)
    slices = (b.slice(start, _SLICE_ROWS) for b in reader for start in range(0, len(b), _SLICE_ROWS))
    return chain.from_iterable(map(arrow_rows, slices))


def arrow_rows(batch: Any) -> list[dict[str, Any]]:
    return _zipped(batch.schema.names, list(map(_arrow_values, batch.columns)), len(batch))


def _arrow_values(array: Any) -> list[Any]:
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        return list(chain.from_iterable(map(_arrow_values, array.chunks)))
    kind = array.type
    if getattr(kind, "unit", None) == "ns":
        # Arrow gives pandas' types for nanoseconds, so they are kept only for the values that need them.
        return _fine_times(array)
    if pa.types.is_dictionary(kind):
        return _arrow_values(array.dictionary_decode())
    if "map<" in str(kind):
        try:
            return list(array.to_pylist(maps_as_pydicts="strict"))
        except (KeyError, TypeError):  # keys that repeat, or that no dict can have, stay in a list of pairs
            pass
    return list(array.to_pylist())


def _fine_times(array: Any) -> list[Any]:
    import pyarrow as pa

    kind = array.type
    if pa.types.is_timestamp(kind):
        coarse = pa.timestamp("us", kind.tz)
    else:
        coarse = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    values = list(array.cast(coarse, safe=False).to_pylist())
    for index, ticks in enumerate(array.view(pa.int64()).to_pylist()):
        if ticks and ticks % 1000:
            require("pandas", "A time with nanoseconds")
            values[index] = array[index].as_py()
    return values


def _pandas_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    """An index counts as columns if it has a name."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    _refuse_repeats(frame.columns)
    for start in range(0, len(frame), _SLICE_ROWS):
        part = frame.iloc[start : start + _SLICE_ROWS]
        yield from _zipped(
            part.columns.tolist(), [_pandas_values(each) for _, each in part.items()], len(part)
        )


def _pandas_values(series: Any) -> list[Any]:
    values: list[Any] = [
        None if gap else value for value, gap in zip(series.tolist(), series.isna(), strict=True)
    ]
    if series.dtype.kind == "M":
        return [v.to_pydatetime() if hasattr(v, "nanosecond") and not v.nanosecond else v for v in values]
    if series.dtype.kind == "m":
        return [v.to_pytimedelta() if hasattr(v, "nanoseconds") and not v.nanoseconds else v for v in values]
    return values


def _zipped(names: list[Any], columns: list[list[Any]], count: int) -> list[dict[Any, Any]]:
    if not columns:
        return [{} for _ in range(count)]
    return list(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))


def _refuse_repeats(names: Iterable[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"the frame has {count} columns named {name!r}. Give each a name of its own.")
