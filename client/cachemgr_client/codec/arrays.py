"""NumPy arrays and scalars as raw bytes. Imported only once a record holds one."""

from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from cachemgr_client.codec.errors import Unreadable
from cachemgr_client.codec.nodes import NeedsPickle

_BUFFER_BYTES = 256 * 1024
"""An array of this size stays out of the body, so that loading it is one copy."""


def take_apart(array: Any, buffers: list[memoryview]) -> tuple[Any, ...]:
    spec = _spec(array.dtype)
    fortran = bool(array.flags.f_contiguous and not array.flags.c_contiguous)
    if array.nbytes < _BUFFER_BYTES:
        return spec, array.shape, fortran, array.tobytes("F" if fortran else "C")
    flat = np.ascontiguousarray(array.T if fortran else array).reshape(-1)
    buffers.append(flat.view(np.uint8).data)
    return spec, array.shape, fortran, len(buffers) - 1


def whole_parts(array: Any) -> tuple[Any, ...]:
    """For a row, which has no buffers: the contents however large, whether writable, and the layout."""
    buffers: list[memoryview] = []
    spec, shape, fortran, data = take_apart(array, buffers)
    return buffers[0] if buffers else data, array.flags.writeable, spec, list(shape), fortran


def from_whole_parts(parts: list[Any]) -> Any:
    data, writable, *layout = parts
    array = put_together((*layout, data), {})
    array.flags.writeable = writable
    return array


def scalar_parts(scalar: Any) -> tuple[Any, ...]:
    [array] = scalars_as_arrays(type(scalar), [scalar])
    return _spec(array.dtype), array.tobytes()


def from_scalar_parts(parts: list[Any]) -> Any:
    spec, data = parts
    return put_together((spec, (1,), False, data), {})[0]


def put_together(parts: tuple[Any, ...], buffers: dict[int, memoryview]) -> Any:
    spec, shape, fortran, data = parts
    dtype = descr_to_dtype(spec)
    if dtype.hasobject or not dtype.itemsize:
        raise Unreadable(f"the records are damaged: an array of {dtype} cannot be raw")
    # Popped, so that a small blob cannot name one large buffer a million times.
    flat = np.frombuffer(buffers.pop(data) if isinstance(data, int) else data, dtype)
    return flat.copy().reshape(shape, order="F" if fortran else "C")


def _spec(dtype: Any) -> Any:
    if dtype.hasobject or dtype.metadata or dtype.isalignedstruct or not dtype.itemsize:
        raise NeedsPickle
    if dtype.kind not in "biufcmMSUV" or dtype.isbuiltin == 2:
        raise NeedsPickle
    if dtype.kind != "V":
        return dtype.str
    try:
        spec = dtype_to_descr(dtype)
    except ValueError:  # fields that overlap or are out of order
        raise NeedsPickle from None
    again = descr_to_dtype(spec)
    if again != dtype or dtype.type is np.record:
        raise NeedsPickle
    return spec


def scalars_as_arrays(kind: type, scalars: list[Any]) -> list[Any]:
    """One array where it holds the scalars exactly; an array each where their units may differ."""
    if kind in (np.datetime64, np.timedelta64):
        return [np.array([scalar]) for scalar in scalars]
    if kind.__module__ != "numpy" or kind is np.void:
        raise NeedsPickle
    return [np.array(scalars, dtype=kind)]
