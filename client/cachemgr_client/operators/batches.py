"""`map_batches`, and the rows of a table that its function may return."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.context import Tools
from cachemgr_client.operators.narrow import Operator


class MapBatches(Operator):
    """A list can span batches, so positions here may be negative: they then lie in an earlier batch."""

    takes_lists = True

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self._size: int = step.parameters["size"]
        self._waiting: list[Any] = []
        self._starts: list[int] = []
        self._ends: list[int] = []
        self.first_waiting = -1
        self.waiting_since = 0
        """The place in the leaf behind the first waiting record. The chain keeps it up to date."""

    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        carried = len(self._waiting)
        waiting = self._waiting
        waiting += records
        stop = len(waiting) if last else len(waiting) - len(waiting) % self._size
        output: list[Any] = []
        self._starts, self._ends = [], []
        for start in range(0, stop, self._size):
            self._starts.append(start - carried)
            output.extend(records_of(self.function(waiting[start : start + self._size])))
            self._ends.append(len(output))
        del waiting[:stop]
        self.first_waiting = stop - carried if waiting else -1
        return output

    def settled(self, returned: Any) -> Any:
        return list(records_of(returned))

    @property
    def position(self) -> int:
        return self._starts[-1]

    def source(self, output: int) -> int:
        return self._starts[bisect_right(self._ends, output)]


def records_of(returned: Any) -> Iterable[Any]:
    """Iterating over a frame, or a dict of columns, would give the columns and not the rows."""
    if type(returned) is list:
        return returned
    if isinstance(returned, Mapping):
        columns = list(returned.values())
        lengths = {
            len(c) if isinstance(c, Sized) and not isinstance(c, str | bytes | Mapping) else -1
            for c in columns
        }
        if len(lengths) > 1 or -1 in lengths:
            raise InputError(
                "the function returned a dict that is not columns of one length. Return a list of records:"
                " [the_dict] for one, or the_dict.items() for its pairs"
            )
        plain = [column.tolist() if hasattr(column, "tolist") else column for column in columns]
        return [dict(zip(returned, row, strict=True)) for row in zip(*plain, strict=True)]
    packages = {base.__module__.partition(".")[0] for base in type(returned).__mro__}
    if "pandas" in packages and hasattr(returned, "columns"):
        named = any(name is not None for name in returned.index.names)
        return (returned.reset_index() if named else returned).to_dict("records")  # type: ignore[no-any-return]
    if "polars" in packages and hasattr(returned, "to_dicts"):
        return returned.to_dicts()  # type: ignore[no-any-return]
    if "pyarrow" in packages and hasattr(returned, "to_pylist"):
        return returned.to_pylist()  # type: ignore[no-any-return]
    if isinstance(returned, str | bytes):
        raise InputError("the function returned text, where a list of records was expected")
    return returned  # type: ignore[no-any-return]
