"""A lazy, immutable sequence of records."""

import os
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar, overload

from cachemgr.errors import InputError
from cachemgr_client.api import actions, parameters
from cachemgr_client.api.run import Batches, Request
from cachemgr_client.declared import whole_number
from cachemgr_client.graph import kinds
from cachemgr_client.graph.kinds import Kind
from cachemgr_client.graph.node import Node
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
OnError = Literal["raise", "skip"]
How = Literal["inner", "left", "outer", "semi", "anti"]
Row = dict[Any, Any]
Batched = Callable[[list[T]], Iterable[U] | Awaitable[Iterable[U]]]
"""A function under `batch=`."""


class Write(NamedTuple):
    """What `write_...(lazy=True)` returns, for `cm.run` to carry out."""

    node: Node
    output: "Output"

    def __repr__(self) -> str:
        return f"{Dataset[Any](self.node)!r}\nand a write, which cm.run carries out"


class Dataset(Generic[T]):
    """Records and the steps on them. Nothing runs before an action, such as `collect`."""

    __slots__ = ("_node",)

    def __init__(self, of: Source | Node) -> None:
        self._node = of.within_limit() if isinstance(of, Node) else Node.reading(of)

    def __repr__(self) -> str:
        from cachemgr_client.api.display import graph_text

        return graph_text(self._node)

    def _repr_html_(self) -> str:
        from cachemgr_client.api.display import graph_html

        return graph_html(self._node)

    @overload
    def map(self, function: Callable[[T], Awaitable[U]], *, on_error: OnError = "raise") -> "Dataset[U]": ...
    @overload
    def map(self, function: Callable[[T], U], *, on_error: OnError = "raise") -> "Dataset[U]": ...
    @overload
    def map(self, function: Batched[T, U], *, on_error: OnError = "raise") -> "Dataset[U]": ...
    def map(self, function: Callable[..., Any], *, on_error: OnError = "raise") -> "Dataset[Any]":
        """`function(record)` for each record: `lines.map(str.lower)`.

        With `on_error="skip"`, the records for which it raises are left out, and listed in the report.
        """
        return self._then(kinds.MAP, function, **parameters.on_error(on_error))

    @overload
    def flat_map(
        self, function: Callable[[T], Iterable[U] | Awaitable[Iterable[U]]], *, on_error: OnError = "raise"
    ) -> "Dataset[U]": ...
    @overload
    def flat_map(self, function: Batched[T, Iterable[U]], *, on_error: OnError = "raise") -> "Dataset[U]": ...
    def flat_map(self, function: Callable[..., Any], *, on_error: OnError = "raise") -> "Dataset[Any]":
        """The records that `function(record)` yields, for each record: `lines.flat_map(str.split)`."""
        return self._then(kinds.FLAT_MAP, function, **parameters.on_error(on_error))

    @overload
    def filter(self, function: Callable[[T], object], *, on_error: OnError = "raise") -> "Dataset[T]": ...
    @overload
    def filter(self, function: Batched[T, object], *, on_error: OnError = "raise") -> "Dataset[T]": ...
    def filter(self, function: Callable[..., Any], *, on_error: OnError = "raise") -> "Dataset[Any]":
        """The records for which `function(record)` is true: `words.filter(str.isalpha)`."""
        return self._then(kinds.FILTER, function, **parameters.on_error(on_error))

    @overload
    def map_values(
        self: "Dataset[tuple[K, V]]", function: Callable[[V], Awaitable[U]], *, on_error: OnError = "raise"
    ) -> "Dataset[tuple[K, U]]": ...
    @overload
    def map_values(
        self: "Dataset[tuple[K, V]]", function: Callable[[V], U], *, on_error: OnError = "raise"
    ) -> "Dataset[tuple[K, U]]": ...
    @overload
    def map_values(
        self: "Dataset[tuple[K, V]]", function: Batched[V, U], *, on_error: OnError = "raise"
    ) -> "Dataset[tuple[K, U]]": ...
    def map_values(self, function: Callable[..., Any], *, on_error: OnError = "raise") -> "Dataset[Any]":
        """`(key, function(value))` for each pair: `pairs.group_by_key().map_values(len)`."""
        return self._then(kinds.MAP_VALUES, function, **parameters.on_error(on_error))

    def with_field(
        self: "Dataset[Row]",
        name: str,
        function: Callable[..., Any],
        *,
        on: str | Sequence[str] | None = None,
        on_error: OnError = "raise",
    ) -> "Dataset[Row]":
        """Each dict with one more field: `reviews.with_field("label", label, on="text")`.

        The function is given the field `on`, or each of a list of fields, or else the whole dict. Its
        stored answers depend on nothing else, so a change to another field costs no call.
        """
        if not isinstance(name, str):
            raise InputError(f"with_field takes the name of the new field first, not {name!r:.80}")
        fields = on if on is None or isinstance(on, str) else parameters.fields("on", on)
        return self._then(kinds.WITH_FIELD, function, name=name, on=fields, **parameters.on_error(on_error))

    def map_batches(self, function: Callable[[list[T]], Iterable[U]], size: int = 1000) -> "Dataset[U]":
        """The records that `function` returns for each list of `size`. Lists restart at each split.

        A frame, or a dict of columns, gives a dict for each row: `rows.map_batches(pd.DataFrame)`.
        """
        return self._then(kinds.MAP_BATCHES, function, size=whole_number("size", size, least=1))

    def reduce_by_key(self: "Dataset[tuple[K, V]]", function: Callable[[V, V], V]) -> "Dataset[tuple[K, V]]":
        """One `(key, value)` for each key, by an associative function: `pairs.reduce_by_key(max)`."""
        return self._then(kinds.REDUCE_BY_KEY, function)

    def count_by_value(self) -> "Dataset[tuple[T, int]]":
        """`(record, count)` for each distinct record: `words.count_by_value()`."""
        return Dataset(Node(kinds.COUNT_BY_VALUE, (self._node,)))

    def group_by_key(self: "Dataset[tuple[K, V]]") -> "Dataset[tuple[K, list[V]]]":
        """`(key, [values in input order])` for each key: `pairs.group_by_key()`."""
        return Dataset(Node(kinds.GROUP_BY_KEY, (self._node,)))

    def distinct(self, key: Callable[[T], object] | None = None) -> "Dataset[T]":
        """The first record of each key, in input order: `rows.distinct(lambda row: row["id"])`."""
        return self._keyed(kinds.DISTINCT, key)

    def sort_by(self, key: Callable[[T], Any] | None = None, reverse: bool = False) -> "Dataset[T]":
        """The records, stably sorted: `words.sort_by(len, reverse=True)`."""
        return self._keyed(kinds.SORT_BY, key, reverse=bool(reverse))

    def top(self, n: int, key: Callable[[T], Any] | None = None) -> "Dataset[T]":
        """The `n` largest records, descending, with ties in the dataset's order: `words.top(3, key=len)`."""
        return self._keyed(kinds.TOP, key, n=whole_number("n", n, least=0))

    def limit(self, n: int) -> "Dataset[T]":
        """The first `n` records, for which alone the steps before it run: `labelled.limit(20)`."""
        return Dataset(Node(kinds.LIMIT, (self._node,), None, {"n": whole_number("n", n, least=0)}))

    def sample(self, fraction: float, seed: int = 0) -> "Dataset[T]":
        """About this share of the records, chosen by content, so appends leave the choice as it is."""
        chosen = {"fraction": parameters.fraction(fraction), "seed": str(whole_number("seed", seed, least=0))}
        return Dataset(Node(kinds.SAMPLE, (self._node,), None, chosen))

    def union(self, *others: "Dataset[U]") -> "Dataset[T | U]":
        """The records of this dataset, and then those of each other: `april.union(may, june)`."""
        nodes = tuple(_node_of("union", each) for each in (self, *others))
        return Dataset(Node(kinds.UNION, nodes) if others else self._node)

    def join(
        self: "Dataset[Row]",
        other: "Dataset[Row]",
        on: Hashable | Sequence[Hashable],
        *,
        right_on: Hashable | Sequence[Hashable] | None = None,
        how: How = "inner",
    ) -> "Dataset[Row]":
        """Dicts merged where their fields `on` are equal: `orders.join(customers, on="id", how="left")`.

        The order is a nested loop's. An absent side's fields are None, and a right name that clashes
        gets `_right`. `semi` and `anti` keep the left records that have a match, or that have none.
        """
        left = parameters.fields("on", on)
        right = left if right_on is None else parameters.fields("right_on", right_on)
        if len(left) != len(right):
            raise InputError(f"on names {len(left)} fields, and right_on {len(right)}")
        return self._joined(kinds.JOIN, other, how, left, right)

    def join_by_key(
        self: "Dataset[tuple[K, V]]", other: "Dataset[tuple[K, U]]", how: How = "inner"
    ) -> "Dataset[tuple[K, Any]]":
        """`(key, (left value, right value))` from two datasets of pairs: `visits.join_by_key(names)`."""
        return self._joined(kinds.JOIN_BY_KEY, other, how, None, None)

    def collect(self) -> list[T]:
        """Run the job, and return its records."""
        return self._perform(listed)

    def __iter__(self) -> Iterator[T]:
        """Run the job, and stream its records."""
        return actions.iterate(Request([self._node], current_settings()))

    def take(self, n: int) -> list[T]:
        """The first `n` records. No function of the last stage sees more records than that needs."""
        return Dataset[T](
            Node(kinds.TAKE, (self._node,), None, {"n": whole_number("n", n, least=0)})
        ).collect()

    def show(self, n: int = 10) -> None:
        """Print the first `n` records as a table. What a costly step answered counts towards the full run."""
        from cachemgr_client.api.display import show_table

        show_table(self.take(n))

    def count(self) -> int:
        """Run the job, and return how many records it has."""
        return sum(_unlimited(Node(kinds.COUNT, (self._node,)))._perform(listed))

    def reduce(self, function: Callable[[T, T], T]) -> T:
        """Run the job, and combine its records by an associative function: `sizes.reduce(max)`."""
        node = Node(kinds.REDUCE, (self._node,), parameters.function("reduce", function))
        reduced: list[T] = _unlimited(node)._perform(listed)
        if not reduced:
            raise InputError("there is nothing to reduce: the dataset has no records")
        return reduced[0]

    def write_text(self, path: PathName, *, lazy: bool = False) -> Write | None:
        """Write a line for each record, whole or not at all. `lazy` leaves it to `cm.run`."""
        from cachemgr_client.outputs import TextOutput

        return self._write(TextOutput(path), lazy)

    def write_jsonl(self, path: PathName, *, lazy: bool = False) -> Write | None:
        """Write a line of JSON for each record: `rows.write_jsonl("out.jsonl.gz")`."""
        from cachemgr_client.outputs import JsonlOutput

        return self._write(JsonlOutput(path), lazy)

    def write_csv(
        self,
        path: PathName,
        *,
        partition_by: str | Iterable[str] = (),
        escape_formulas: bool = True,
        delimiter: str | None = None,
        lazy: bool = False,
    ) -> Write | None:
        """Write a CSV file or, with `partition_by`, a Hive-style folder: `rows.write_csv("out.csv")`."""
        from cachemgr_client.outputs import CsvOutput

        return self._write(CsvOutput(path, partition_by, escape_formulas, delimiter), lazy)

    def write_parquet(
        self, path: PathName, *, partition_by: str | Iterable[str] = (), lazy: bool = False
    ) -> Write | None:
        """Write a Parquet file, or a folder of them: `rows.write_parquet("out/", partition_by=["day"])`."""
        from cachemgr_client.outputs import ParquetOutput

        return self._write(ParquetOutput(path, partition_by), lazy)

    def to_pandas(self) -> Any:
        """Run the job, and return its records as a pandas frame."""
        from cachemgr_client.outputs.frames import to_pandas

        return self._perform(to_pandas)

    def to_polars(self) -> Any:
        """Run the job, and return its records as a Polars frame."""
        from cachemgr_client.outputs.frames import to_polars

        return self._perform(to_polars)

    def to_arrow(self) -> Any:
        """Run the job, and return its records as an Arrow table."""
        from cachemgr_client.outputs.frames import to_arrow

        return self._perform(to_arrow)

    def plan(self, sample: bool = False) -> "Plan":
        """What `collect()` would compute and reuse, and how long it would take: `print(job.plan())`.

        It calls no function of the job, unless `sample` asks it to time those that were never measured.
        """
        return plan(self, sample=sample)

    def _then(self, kind: Kind, function: Any, /, **chosen: Any) -> "Dataset[Any]":
        return Dataset(Node(kind, (self._node,), parameters.function(kind.name, function), chosen))

    def _keyed(self, kind: Kind, key: Any, **chosen: Any) -> "Dataset[Any]":
        function = None if key is None else parameters.function(f"the key of {kind.name}", key)
        return Dataset(Node(kind, (self._node,), function, chosen))

    def _joined(self, kind: Kind, other: Any, how: str, *on: tuple[Any, ...] | None) -> "Dataset[Any]":
        sides = zip(("left", "right"), (self._node, _node_of(kind.name, other)), on, strict=True)
        nodes = tuple(
            Node(kinds.JOIN_SIDE, (node,), None, {"side": side, "on": fields}) for side, node, fields in sides
        )
        return Dataset(Node(kind, nodes, None, {"how": parameters.how(how)}))

    def _perform(self, consume: Callable[[Batches], U]) -> U:
        return actions.perform(Request([self._node], current_settings()), lambda outputs: consume(outputs[0]))

    def _write(self, output: "Output", lazy: bool) -> Write | None:
        write = Write(self._node, output)
        return write if lazy else run(write)[0]


def _unlimited(node: Node) -> Dataset[Any]:
    """An action's own step does not count towards the limit of a job's."""
    dataset = object.__new__(Dataset)
    dataset._node = node
    return dataset


def _node_of(who: str, dataset: object) -> Node:
    if not isinstance(dataset, Dataset):
        hint = " Make one with cm.from_items or cm.from_frame" if hasattr(dataset, "__iter__") else ""
        raise InputError(f"{who} takes a Dataset, not {type(dataset).__name__}.{hint}")
    return dataset._node


def listed(batches: Batches) -> list[Any]:
    return list(chain.from_iterable(batches))


def request_for(who: str, outputs: Sequence[Any]) -> Request:
    if not outputs or any(not isinstance(each, Dataset | Write) for each in outputs):
        kind = next(
            (type(each).__name__ for each in outputs if not isinstance(each, Dataset | Write)), "nothing"
        )
        hint = f". Unpack it: cm.{who}(*outputs)" if kind in ("list", "tuple") else ""
        raise InputError(f"{who} takes datasets, and writes that were given lazy=True, not {kind}{hint}")
    nodes = [each.node if isinstance(each, Write) else each._node for each in outputs]
    return Request(nodes, current_settings(), [each.output for each in outputs if isinstance(each, Write)])


def run(*outputs: Dataset[Any] | Write | None) -> tuple[Any, ...]:
    """Compute several outputs in one pass, in which the steps that they share run once.

        counts, _ = cm.run(words.count_by_value(), words.write_text("words.txt", lazy=True))

    It gives a list for each dataset, and None for each write. The files appear together, or not at all.
    """

    def consume(streams: list[Batches]) -> tuple[Any, ...]:
        results, staged = [], []
        try:
            for output, batches in zip(outputs, streams, strict=True):
                results.append(None if isinstance(output, Write) else listed(batches))
                staged += [output.output.stage(batches)] if isinstance(output, Write) else []
            while staged:
                staged[0].commit()
                del staged[0]
        finally:
            for each in staged:
                each.discard()
        return tuple(results)

    return actions.perform(request_for("run", outputs), consume)


def plan(*outputs: Dataset[Any] | Write | None, sample: bool = False) -> "Plan":
    """What `cm.run` of these outputs would compute and reuse, and how long it would take."""
    return actions.plan(request_for("plan", outputs), sample=sample)
