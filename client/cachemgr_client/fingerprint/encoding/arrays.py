"""NumPy and pandas values by their content. Neither is imported: a value's existence shows it is loaded."""

import sys
import weakref
from typing import Any

from blake3 import blake3

from ..tokens import Node, Sealed, seal

_COPY_BYTES = 1 << 22
_read_texts: dict[int, Sealed] = {}


def array_node(array: Any) -> Node:
    dtype = array.dtype
    tag = ("ndarray", dtype.str if dtype.names is None else str(dtype), array.shape)
    metadata = dict(dtype.metadata) if dtype.metadata else None
    if dtype.hasobject:
        return Node(tag, (array.ravel().tolist(), metadata), copied=True)
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    hasher = blake3()
    if array.nbytes:
        _feed(hasher, sys.modules["numpy"].asarray(array.T if fortran else array))
    return Node(tag, (fortran, hasher.digest(), metadata), copied=not _frozen(array))


def _feed(hasher: blake3, array: Any) -> None:
    if array.flags.c_contiguous or array.nbytes <= _COPY_BYTES:
        hasher.update(array.ravel().view("u1").data)
    elif len(array) == 1:
        _feed(hasher, array[0])
    else:
        middle = len(array) // 2
        _feed(hasher, array[:middle])
        _feed(hasher, array[middle:])


def _frozen(array: Any) -> bool:
    """Whether it is read-only, and so is whatever it is a view of."""
    while isinstance(array, sys.modules["numpy"].ndarray):
        if array.flags.writeable:
            return False
        array = array.base
    return array is None or type(array) is bytes


def scalar_node(scalar: Any) -> Node:
    # The padding of an extended float is arbitrary, and a record may hold pointers.
    if scalar.dtype.kind == "V":
        return Node("numpy record", (sys.modules["numpy"].asarray(scalar),), copied=True)
    return Node(
        ("numpy", scalar.dtype.str), (str(scalar) if scalar.dtype.char in "gG" else scalar.tobytes(),)
    )


def pandas_node(value: Any) -> Node:
    """By columns rather than by blocks, whose layout depends on how the frame was built."""
    pandas = sys.modules["pandas"]
    children: list[Any]
    if isinstance(value, pandas.DataFrame):
        children = [
            value.columns,
            value.index,
            value.attrs,
            *(_column(column) for _, column in value.items()),
        ]
    elif isinstance(value, pandas.Series):
        children = [value.name, value.index, value.attrs, _column(value)]
    elif isinstance(value, pandas.MultiIndex):
        children = [list(value.names), *value.levels, *value.codes]
    elif isinstance(value, pandas.RangeIndex):
        children = [value.name, value.start, value.stop, value.step]
    else:
        children = [value.name, getattr(value, "freqstr", None), _column(value)]
    return Node(("pandas", type(value).__name__), children, copied=True)


def _column(column: Any) -> Any:
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, sys.modules["numpy"].dtype):
        return column.to_numpy()
    values = column.array
    if isinstance(dtype, pandas.CategoricalDtype):
        return ("category", dtype.ordered, values.categories, values.codes)
    if isinstance(dtype, pandas.DatetimeTZDtype | pandas.PeriodDtype):
        return (str(dtype), values.asi8)
    if isinstance(dtype, pandas.StringDtype):
        return (str(dtype), dtype.storage, _texts(values))
    if isinstance(
        values, pandas.arrays.IntegerArray | pandas.arrays.FloatingArray | pandas.arrays.BooleanArray
    ):
        return (str(dtype), values.isna(), values.to_numpy(dtype=dtype.numpy_dtype, na_value=0))
    return (str(dtype), values.to_numpy(dtype=object))


def _texts(values: Any) -> Any:
    """Arrow's strings cannot change, and a write replaces them, so each column is read once."""
    held = getattr(values, "_pa_array", None)
    if held is None:
        return values.to_numpy(dtype=object, na_value=None)
    if id(held) not in _read_texts:
        node = array_node(values.to_numpy(dtype=object, na_value=None))
        texts = (seal(("list", None), node.children[0]),)
        _read_texts[id(held)] = Sealed((seal((node.tag, None), (texts, None)),))
        weakref.finalize(held, _read_texts.pop, id(held), None)
    return _read_texts[id(held)]


def flags_of(value: Any) -> object:
    """None for the defaults."""
    flags = vars(value).get("_flags")
    return None if flags is None or flags.allows_duplicate_labels else "unique labels"
