"""Records as the rows of a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.outputs.values import Unwritable, cell_text, fields_of

Row = dict[str, Any]


@contextmanager
def naming(call: str, column: str | None = None) -> Iterator[None]:
    """Says where a value that cannot be written stands."""
    try:
        yield
    except Unwritable as error:
        where = "" if column is None else f", in the column {column!r},"
        raise InputError(f"{call} cannot write{where} {error}.") from None


class Rows:
    """The first record decides what all are: things with fields, sequences, or lone values.

    Pairs get the columns `key` and `value`, other sequences `column_1` and so on, and lone values `value`.
    """

    def __init__(self, call: str = "a table") -> None:
        self._call = call
        self._shape: str | None = None
        self._names: list[str] = []

    def of(self, batch: list[Any]) -> list[Row]:
        if set(map(type, batch)) == {dict} and self._shape in (None, "fields"):
            self._shape = "fields"
        else:
            batch = list(map(self._row, batch))
        if set(map(type, set(chain.from_iterable(batch)))) - {str}:
            batch = list(map(self._with_text_names, batch))
        return batch

    def _row(self, record: Any) -> dict[Any, Any]:
        shape, row = "fields", fields_of(record)
        if hasattr(record, "_asdict"):
            row = record._asdict()
        elif type(record).__name__ == "Series" and hasattr(record, "to_dict") and hasattr(record, "index"):
            row = record.to_dict()
        elif isinstance(record, tuple | list):
            if self._shape is None and isinstance(record, tuple) and len(record) == 2:
                self._names = ["key", "value"]
            self._names += (f"column_{at + 1}" for at in range(len(self._names), len(record)))
            shape, row = "a sequence", dict(zip(self._names, record, strict=False))
        elif row is None:
            shape, row = "a lone value", {"value": record}
        self._shape = self._shape or shape
        if shape != self._shape:
            first = "has fields" if self._shape == "fields" else f"is {self._shape}"
            raise InputError(
                f"{self._call} needs records of one shape: the first {first}, and a later one is "
                f"{record!r:.80}. Filter it out, or map every record to a dict."
            )
        return row

    def _with_text_names(self, row: dict[Any, Any]) -> Row:
        with naming(self._call):
            renamed = {cell_text(name): value for name, value in row.items()}
        if len(renamed) < len(row):
            raise InputError(f"{self._call} cannot tell the columns {list(row)!r:.80} apart as text.")
        return renamed


def names_in(rows: list[Row]) -> list[str]:
    """In the order in which they first occur."""
    return list(dict.fromkeys(chain.from_iterable(rows)))


def column_of(rows: list[Row], name: str) -> list[Any]:
    return list(map(dict.get, rows, repeat(name)))
