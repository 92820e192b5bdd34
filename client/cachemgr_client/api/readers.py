"""The functions that make a dataset, from files or from memory. The package exports all of `__all__`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from cachemgr.errors import InputError
from cachemgr_client.api.dataset import Dataset, OnError
from cachemgr_client.graph import kinds
from cachemgr_client.sources import DEFAULT_SPLIT_SIZE, FilesSource, Paths, TextSource

if TYPE_CHECKING:
    from pathlib import Path

__all__ = [
    "from_frame",
    "from_items",
    "read_csv",
    "read_files",
    "read_json",
    "read_jsonl",
    "read_parquet",
    "read_text",
]

T = TypeVar("T")
DEFAULT_SPLIT_RECORDS = 2048


def read_text(
    paths: Paths,
    *,
    encoding: str = "utf-8",
    errors: str = "strict",
    split_size: int | str = DEFAULT_SPLIT_SIZE,
) -> Dataset[str]:
    """A record for each line, without its ending. `paths` takes files, globs, directories and URLs.

    cm.read_text("logs/*.log.gz").filter(lambda line: "ERROR" in line).count()
    """
    return Dataset(TextSource(paths, encoding=encoding, errors=errors, split_size=split_size))


def read_jsonl(
    paths: Paths,
    *,
    encoding: str = "utf-8",
    on_error: OnError = "raise",
    split_size: int | str = DEFAULT_SPLIT_SIZE,
) -> Dataset[Any]:
    """A record for each line of JSON. `on_error="skip"` skips bad lines, and reports their count.

    cm.read_jsonl("events/").map(lambda event: event["user"]).count_by_value()
    """
    from cachemgr_client.sources.jsonl import JsonlSource

    return Dataset(JsonlSource(paths, encoding=encoding, on_error=on_error, split_size=split_size))


def read_csv(
    paths: Paths,
    *,
    types: Mapping[str, Callable[[str], Any]] | None = None,
    columns: Sequence[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoting: str | int | None = None,
    escapechar: str | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    encoding: str = "utf-8",
    split_size: int | str = DEFAULT_SPLIT_SIZE,
) -> Dataset[dict[str, Any]]:
    """A dict for each row. Cells are strings, but for those that `types` converts; an empty one is then None.

    cm.read_csv("reviews/*.csv", types={"stars": int}).filter(lambda row: row["stars"] == 5)

    The delimiter, a title and comments are recognised. `columns` names the fields of a file with no header.
    A file that can be read in two ways raises an error that names the option to pass.
    """
    from cachemgr_client.sources.delimited.conversion import converter
    from cachemgr_client.sources.delimited.options import checked_options
    from cachemgr_client.sources.delimited.source import CsvSource

    options = checked_options(delimiter, skip_rows, skip_footer, header, columns, quoting, escapechar)
    rows: Dataset[dict[str, Any]] = Dataset(CsvSource(paths, options, encoding, split_size))
    return rows if types is None else rows._then(kinds.TYPES, converter(types))


def read_files(paths: Paths) -> "Dataset[Path]":
    """A `Path` for each file, for functions that open it themselves: images, PDFs and the like.

    cm.read_files("scans/**/*.pdf").map(extract_text)
    """
    return Dataset(FilesSource(paths))


def read_parquet(paths: Paths, columns: Sequence[str] | None = None) -> Dataset[dict[str, Any]]:
    """A dict for each row, with only `columns` if they are given. Folders such as `day=1` give fields.

    cm.read_parquet("sales/", columns=["day", "amount"])
    """
    from cachemgr_client.sources.tables.parquet import ParquetSource

    return Dataset(ParquetSource(paths, columns))


def read_json(
    paths: Paths, *, encoding: str = "utf-8", split_size: int | str = DEFAULT_SPLIT_SIZE
) -> Dataset[Any]:
    """A record for each element of a top-level array, of any size. Any other document is one record.

    cm.read_json("export.json").map(lambda order: order["total"])
    """
    from cachemgr_client.sources.json_arrays import JsonSource

    return Dataset(JsonSource(paths, encoding=encoding, split_size=split_size))


def from_items(items: Iterable[T], *, split_records: int = DEFAULT_SPLIT_RECORDS) -> Dataset[T]:
    """A record for each item, as it is now. A split has about `split_records` of them.

    cm.from_items(["great", "awful"]).map(label).collect()
    """
    from cachemgr_client.sources.tables.memory import MemorySource

    kind = type(items).__name__
    if hasattr(type(items), "columns") and not isinstance(items, Sequence | Mapping):
        raise InputError(f"from_items takes records, not a {kind}. For its rows, use from_frame.")
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InputError(f"from_items takes a list or another iterable of records, not one {kind}.")
    return Dataset(MemorySource(items, split_records))


def from_frame(frame: Any, *, split_records: int = DEFAULT_SPLIT_RECORDS) -> Dataset[dict[str, Any]]:
    """A dict for each row of a pandas, Polars or Arrow table, as it is now. A missing value is None.

    cm.from_frame(reviews).filter(lambda row: row["stars"] < 3).to_pandas()
    """
    from cachemgr_client.sources.tables.frames import frame_rows
    from cachemgr_client.sources.tables.memory import MemorySource

    return Dataset(MemorySource(frame_rows(frame), split_records, "from_frame"))
