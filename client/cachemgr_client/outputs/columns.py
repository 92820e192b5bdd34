"""Batches of rows as Arrow tables, whose columns widen to hold what later batches bring."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from cachemgr_client.outputs.arrays import array_of
from cachemgr_client.outputs.rows import Row, column_of, names_in, naming
from cachemgr_client.outputs.values import Unwritable

_NO_FIELDS = pa.struct([])


class Columns:
    def __init__(self, call: str) -> None:
        self._call = call
        self.types: dict[str, Any] = {}

    def table(self, rows: list[Row]) -> Any:
        """With the columns and types that these rows need."""
        arrays = {}
        for name in names_in(rows):
            with naming(self._call, name):
                arrays[name] = array = array_of(column_of(rows, name))
                self.types[name] = _wider(self.types.get(name, pa.null()), array.type)
        return pa.table(arrays) if arrays else pa.table({"": pa.nulls(len(rows))})

    def schema(self) -> Any:
        return pa.schema({name: _storable(kind) for name, kind in self.types.items()})

    def widened(self, table: Any, schema: Any) -> Any:
        """One of the tables above, with the columns of the schema."""
        if table.schema == schema:
            return table
        arrays, present = [], set(table.column_names)
        for field in schema:
            array = table[field.name].combine_chunks() if field.name in present else pa.nulls(len(table))
            with naming(self._call, field.name):
                arrays.append(_widened(array, field.type))
        return pa.table(arrays, schema=schema)


def _wider(first: Any, second: Any) -> Any:
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    for one, other in ((first, second), (second, first)):
        if (types.is_map(one) and other == _NO_FIELDS) or (types.is_timestamp(one) and types.is_date(other)):
            return one
        if types.is_uint64(one) and types.is_integer(other):
            return one
        if types.is_decimal(one) and types.is_integer(other):
            return _wider(one, pa.decimal128(20, 0))
    pair = (first, second)
    if all(map(types.is_list, pair)):
        return pa.list_(_wider(first.value_type, second.value_type))
    if all(map(types.is_map, pair)):
        return pa.map_(_wider(first.key_type, second.key_type), _wider(first.item_type, second.item_type))
    if all(map(types.is_struct, pair)):
        fields = {field.name: field.type for field in first}
        for field in second:
            fields[field.name] = _wider(fields.get(field.name, pa.null()), field.type)
        return pa.struct(fields)
    if all(map(types.is_integer, pair)):
        return pa.int64()
    if all(types.is_integer(kind) or types.is_floating(kind) for kind in pair):
        return pa.float64()
    if all(map(types.is_decimal, pair)):
        scale = max(kind.scale for kind in pair)
        if (digits := scale + max(kind.precision - kind.scale for kind in pair)) <= 76:
            return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    if all(map(types.is_duration, pair)):
        return pa.duration("ns")
    if all(map(types.is_timestamp, pair)) and bool(first.tz) == bool(second.tz):
        unit = first.unit if first.unit == second.unit else "ns"
        return pa.timestamp(unit, first.tz if first.tz == second.tz else "UTC")
    raise Unwritable(f"{second} after {first}. Map the values to one type first")


def _storable(kind: Any) -> Any:
    """Parquet has no struct without fields. A decimal gets all its digits, so that its type owes
    nothing to how the rows were batched."""
    if kind == _NO_FIELDS:
        return pa.map_(pa.string(), pa.string())
    if types.is_struct(kind):
        return pa.struct({field.name: _storable(field.type) for field in kind})
    if types.is_map(kind):
        return pa.map_(_storable(kind.key_type), _storable(kind.item_type))
    if types.is_list(kind):
        return pa.list_(_storable(kind.value_type))
    return pa.decimal128(38, kind.scale) if types.is_decimal128(kind) else kind


def _widened(array: Any, kind: Any) -> Any:
    if array.type == kind:
        return array
    if types.is_null(array.type):
        return pa.nulls(len(array), kind)
    if array.type == _NO_FIELDS:
        return pa.array(array.to_pylist(), kind)
    if types.is_struct(kind):
        held = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        fields = [_widened(held.get(field.name, pa.nulls(len(array))), field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    if types.is_list(kind) or types.is_map(kind):
        nulls = [*array.is_null().to_pylist(), False]
        offsets = pa.array(
            [None if n else at for at, n in zip(array.offsets.to_pylist(), nulls, strict=True)], pa.int32()
        )
        if types.is_list(kind):
            return pa.ListArray.from_arrays(offsets, _widened(array.values, kind.value_type))
        keys, held = _widened(array.keys, kind.key_type), _widened(array.items, kind.item_type)
        return pa.MapArray.from_arrays(offsets, keys, held)
    try:
        return array.cast(kind)
    except pa.ArrowException as error:
        raise Unwritable(f"both {array.type} and {kind}: {error}. Map the values to one type first") from None
