"""What every kind of output has in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar

from cachemgr.errors import InputError
from cachemgr_client.outputs import local, uploads
from cachemgr_client.outputs.staged import Staged, writing
from cachemgr_client.sources import InputFile, remote
from cachemgr_client.sources.names import format_of, suffixes
from cachemgr_client.sources.paths import normalise

Batches = Iterator[list[Any]]
PathName = str | os.PathLike[str]

_WRITERS = {"csv": "write_csv", "jsonl": "write_jsonl", "json": "write_jsonl", "parquet": "write_parquet"}


class Output(ABC):
    name: ClassVar[str]
    formats: ClassVar[tuple[str, ...]]
    """The formats that a name may promise."""
    partition_by: tuple[str, ...] = ()

    def __init__(self, path: PathName) -> None:
        self.path = normalise(path)

    def __repr__(self) -> str:
        return f"{self.name}({self.path!r})"

    def faults(self, inputs: Sequence[InputFile]) -> list[str]:
        """What would go wrong in writing, found before any work is done."""
        try:
            with writing(self.path):
                fault = self._name_fault() or self._place_fault(inputs)
        except InputError as error:
            return [str(error)]
        return [f"{self.path} {fault}"] if fault else []

    def stage(self, batches: Batches) -> Staged:
        """Write the records to temporary places. If that fails, nothing is left behind."""
        first = next(batches, [])  # a lazy run makes its checks now, before anything is made
        staged: Staged
        if remote.is_url(self.path):
            staged = uploads.StagedRemotely(self.path)
        else:
            staged = (local.Streamed if local.is_stream(self.path) else local.StagedLocally)(self.path)
        try:
            self._write(filter(None, chain([first], batches)), staged)
        except BaseException:
            staged.discard()
            raise
        return staged

    @abstractmethod
    def _write(self, batches: Batches, staged: Staged) -> None: ...

    def _name_fault(self) -> str | None:
        promised = format_of(self.path)
        if promised == "workbook" or suffixes(self.path)[0] == "xls":
            return "names a workbook. Use write_csv with a name that ends in .csv, which spreadsheets open."
        if promised and promised not in self.formats:
            return f"names another format than {self.name} writes. Use {_WRITERS[promised]}, or another name."
        if suffixes(self.path)[0] in ("zip", "tar", "tgz"):
            return "names an archive. For a compressed file, end the name in .gz, .bz2, .xz or .zst."
        return None

    def _place_fault(self, inputs: Sequence[InputFile]) -> str | None:
        path, is_url = self.path, remote.is_url(self.path)
        if obstacle := (uploads if is_url else local).obstacle(path):
            return f"cannot be written: {obstacle}."
        is_folder = uploads.is_folder(path) if is_url else os.path.isdir(path)
        if not self.partition_by and (is_folder or path.endswith(("/", os.sep))):
            return "is a directory. Name a file to write."
        if self.partition_by and not is_url and not is_folder and os.path.exists(path):
            return "is a file, and partition_by writes a directory. Remove it, or name another."
        if (uploads if is_url else local).is_input(path, inputs):
            return "is also an input of the job. Write to a path that the inputs do not match."
        return None
