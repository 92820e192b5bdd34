"""What every kind of input has in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from cachemgr.errors import InputError
from cachemgr_client.sources.content import Spool
from cachemgr_client.sources.cutting import DEFAULT_SPLIT_SIZE
from cachemgr_client.sources.names import format_of
from cachemgr_client.sources.paths import Resolver, normalise
from cachemgr_client.sources.split import InputFile, Scan, Split

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Reading:
    """A split's records in non-empty lists, to be iterated once. `skipped` is final after that."""

    def __init__(self, batches: Iterable[list[Any]] = ()) -> None:
        self.batches = batches
        self.skipped = 0

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.batches)


class Source(ABC):
    """Paths and the way to read them. Immutable; a pickled copy has no paths, but scans and reads."""

    name: str
    formats: tuple[str, ...] | None = None
    """The formats that a file's name may promise. None for any."""
    paths: tuple[str, ...] = ()
    split_size: int = DEFAULT_SPLIT_SIZE
    classes: Mapping[str, type] = {}
    """The user's classes in its records, named as a fingerprint names them."""
    is_plain: bool = False
    """Its records are only ever strings, numbers, None, and lists and dicts of those."""
    whole_files: bool = False
    """A record is a path, and user code reads the file."""
    local: bool = False
    """Its records cannot leave this process, or cannot be digested. Its origins are random."""

    def __init__(self, paths: Paths, **fields: object) -> None:
        is_single = isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)
        if hasattr(paths, "read"):
            raise InputError(f"{self.name} takes a path, not an open file.")
        names = [normalise(path) for path in ([paths] if is_single else paths)]  # type: ignore[union-attr]
        if not names:
            raise InputError(f"{self.name} was given no paths.")
        if isinstance(paths, set | frozenset):
            names.sort()
        vars(self).update(fields, paths=tuple(names))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "paths"}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        more = f" and {len(self.paths) - 3} more" if len(self.paths) > 3 else ""
        return f"{self.name}({', '.join(map(repr, self.paths[:3]))}{more})"

    @property
    @abstractmethod
    def options(self) -> dict[str, Any]:
        """All that decides the records, given the bytes. `format` rises when a reader's results change."""

    @property
    def scan_options(self) -> dict[str, Any]:
        """All that decides what a scan finds, given the bytes and the split size."""
        return self.options

    def resolve(self, exclude: str | None = None) -> tuple[list[InputFile], list[str]]:
        """The files in reading order, and every fault. No glob or directory reaches into `exclude`."""
        resolver = Resolver(exclude)
        for path in self.paths:
            resolver.add(path)
        return resolver.files, resolver.faults + self._name_faults(resolver.files)

    def _name_faults(self, files: list[InputFile]) -> list[str]:
        """Of the first file whose name promises what another reader reads."""
        for file in files if self.formats is not None else ():
            promised = format_of(file.path)
            if promised == "workbook":
                return [
                    f"{file.path} is a workbook. Save it as CSV, or read it with pandas and use from_frame."
                ]
            if promised and promised not in (self.formats or ()):
                return [
                    f"{file.path} is named as another format than {self.name} reads. "
                    f"Use read_{promised}(...), or a pattern that leaves it out."
                ]
        return []

    def held_splits(self, file: InputFile) -> list[Split]:
        """The splits of a source that has no paths."""
        raise NotImplementedError

    def scan(self, file: InputFile, earlier: Scan | None, spool: Spool | None) -> Scan:
        """Find a file's splits, leaving the stamp empty. `earlier` changes only how long that takes."""
        raise NotImplementedError

    @abstractmethod
    def read(self, split: Split, batch_size: int) -> Reading:
        """Reads and verifies the split's bytes at once, or raises `InputChanged`; parses them lazily."""

    @abstractmethod
    def head(self, file: InputFile, count: int) -> list[Any]:
        """At most `count` records from the top of a file, which is not scanned."""

    def confirm(self, split: Split) -> None:  # noqa: B027
        """Raise `InputChanged` if user code may have seen other bytes than those that `read` verified."""

    @abstractmethod
    def locate(self, split: Split, index: int) -> str:
        """Where the split's record at `index` came from. Slow, and never raises."""
