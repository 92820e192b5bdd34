"""A lazy, immutable sequence of records, and the functions that read one from files."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cachemgr.description import MAX_OPERATIONS
from cachemgr.errors import InputError
from cachemgr_client.operations import Step, optional_function, required_function, whole_number
from cachemgr_client.runner.actions import iterate, perform
from cachemgr_client.runner.job import Request
from cachemgr_client.settings import current_settings
from cachemgr_client.sources import Source

if TYPE_CHECKING:
    from cachemgr_client.outputs import Output
    from cachemgr_client.report import Plan

T = TypeVar("T")
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")
PathName = str | os.PathLike[str]


class Dataset(Generic[T]):
    """Records and the operations on them. Nothing runs before an action, such as `collect`."""

    __slots__ = ("_source", "_steps")

    def __init__(self, source: Source, steps: tuple[Step, ...] = ()) -> None:
        self._source = source
        self._steps = steps

    def __repr__(self) -> str:
        return f"<Dataset {'.'.join([self._source.name, *(step.kind for step in self._steps)])}>"

    def map(self, function: Callable[[T], U]) -> "Dataset[U]":
        """`function(record)` for each record: `lines.map(str.lower)`."""
        return self._then(Step("map", required_function("map", function)))

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> "Dataset[U]":
        """The records that `function(record)` yields, for each record: `lines.flat_map(str.split)`."""
        return self._then(Step("flat_map", required_function("flat_map", function)))

    def filter(self, function: Callable[[T], object]) -> "Dataset[T]":
        """The records for which `function(record)` is true: `words.filter(str.isalpha)`."""
        return self._then(Step("filter", required_function("filter", function)))

    def map_batches(self, function: Callable[[list[T]], Iterable[U]], size: int = 1000) -> "Dataset[U]":
        """The records that `function` returns for each list of `size`. Lists restart at each split."""
        parameters = {"size": whole_number("size", size, least=1)}
        return self._then(Step("map_batches", required_function("map_batches", function), parameters))

    def reduce_by_key(self: "Dataset[tuple[K, V]]", function: Callable[[V, V], V]) -> "Dataset[tuple[K, V]]":
        """One `(key, value)` for each key, by an associative function: `pairs.reduce_by_key(max)`."""
        return self._then(Step("reduce_by_key", required_function("reduce_by_key", function)))

    def count_by_value(self) -> "Dataset[tuple[T, int]]":
        """`(record, count)` for each distinct record."""
        return self._then(Step("count_by_value"))

    def group_by_key(self: "Dataset[tuple[K, V]]") -> "Dataset[tuple[K, list[V]]]":
        """`(key, [values in input order])` for each key."""
        return self._then(Step("group_by_key"))

    def distinct(self, key: Callable[[T], object] | None = None) -> "Dataset[T]":
        """The first record of each key, in input order: `rows.distinct(lambda row: row["id"])`."""
        return self._then(Step("distinct", optional_function("distinct", key)))

    def sort_by(self, key: Callable[[T], Any] | None = None, reverse: bool = False) -> "Dataset[T]":
        """The records, stably sorted: `words.sort_by(len, reverse=True)`."""
        return self._then(Step("sort_by", optional_function("sort_by", key), {"reverse": bool(reverse)}))

    def top(self, n: int, key: Callable[[T], Any] | None = None) -> "Dataset[T]":
        """The `n` largest records, descending, with ties in the dataset's order."""
        return self._then(Step("top", optional_function("top", key), {"n": whole_number("n", n, least=0)}))

    def collect(self) -> list[T]:
        """Run the job, and return its records."""
        return perform(self._request(), _listed)

    def __iter__(self) -> Iterator[T]:
        """Run the job, and stream its records."""
        return iterate(self._request())

    def take(self, n: int) -> list[T]:
        """The first `n` records. No function of the last stage sees more records than that needs."""
        request = self._request(limit=whole_number("n", n, least=0))
        return perform(request, lambda batches: _first(n, batches))

    def count(self) -> int:
        """Run the job, and return how many records it has."""
        return int(sum(perform(self._request(Step("count")), _listed)))

    def reduce(self, function: Callable[[T, T], T]) -> T:
        """Run the job, and combine its records by an associative function: `sizes.reduce(max)`."""
        reduced: list[T] = perform(
            self._request(Step("reduce", required_function("reduce", function))), _listed
        )
        if not reduced:
            raise InputError("there is nothing to reduce: the dataset has no records")
        return reduced[0]

    def write_text(self, path: PathName) -> None:
        """Run the job, and write a line for each record. The file appears whole or not at all."""
        from cachemgr_client.outputs import TextOutput

        self._write(TextOutput(path))

    def write_jsonl(self, path: PathName) -> None:
        """Run the job, and write a line of JSON for each record. The file appears whole or not at all."""
        from cachemgr_client.outputs import JsonlOutput

        self._write(JsonlOutput(path))

    def write_csv(
        self,
        path: PathName,
        *,
        partition_by: str | Iterable[str] = (),
        escape_formulas: bool = True,
        delimiter: str | None = None,
    ) -> None:
        """Run the job, and write a CSV file or, with `partition_by`, a Hive-style folder of them."""
        from cachemgr_client.outputs import CsvOutput

        self._write(CsvOutput(path, partition_by, escape_formulas, delimiter))

    def write_parquet(self, path: PathName, *, partition_by: str | Iterable[str] = ()) -> None:
        """Run the job, and write a Parquet file or, with `partition_by`, a Hive-style folder of them."""
        from cachemgr_client.outputs import ParquetOutput

        self._write(ParquetOutput(path, partition_by))

    def to_pandas(self) -> Any:
        """Run the job, and return its records as a pandas frame."""
        from cachemgr_client.outputs.frames import to_pandas

        return perform(self._request(), to_pandas)

    def to_polars(self) -> Any:
        """Run the job, and return its records as a Polars frame."""
        from cachemgr_client.outputs.frames import to_polars

        return perform(self._request(), to_polars)

    def to_arrow(self) -> Any:
        """Run the job, and return its records as an Arrow table."""
        from cachemgr_client.outputs.frames import to_arrow

        return perform(self._request(), to_arrow)

    def plan(self, sample: bool = False) -> "Plan":
        """What `collect()` would reuse, and how long it would take.

        It calls no function of the job, unless `sample` asks it to time those that were never measured.
        """
        from cachemgr_client.runner.plan import plan

        return plan(self._request(), sample=sample)

    def _then(self, step: Step) -> "Dataset[Any]":
        if len(self._steps) >= MAX_OPERATIONS:
            raise InputError(f"too many operations: the limit is {MAX_OPERATIONS:,} a job")
        return Dataset(self._source, (*self._steps, step))

    def _request(self, *last: Step, output: "Output | None" = None, limit: int | None = None) -> Request:
        return Request(self._source, (*self._steps, *last), current_settings(), output, limit)

    def _write(self, output: "Output") -> None:
        perform(self._request(output=output), lambda batches: output.stage(batches).commit())


def _listed(batches: Iterator[list[Any]]) -> list[Any]:
    return list(chain.from_iterable(batches))


def _first(n: int, batches: Iterator[list[Any]]) -> list[Any]:
    records: list[Any] = []
    for batch in batches:
        records += batch
        if len(records) >= n:
            break
    return records[:n]
