"""Tables as one file, or as a Hive-style folder with a file for each partition."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Self

from cachemgr.digests import digest_of
from cachemgr.errors import InputError
from cachemgr_client.outputs.output import Output, PathName
from cachemgr_client.outputs.rows import Row, column_of, naming
from cachemgr_client.outputs.staged import Staged, writing
from cachemgr_client.outputs.values import cell_text
from cachemgr_client.sources.tables.hive import folder_name

_LONGEST_NAME = 255


class TableOutput(Output):
    def __init__(self, path: PathName, partition_by: str | Iterable[str] | None = ()) -> None:
        super().__init__(path)
        is_list = isinstance(partition_by, list | tuple | None)
        names = tuple(partition_by or ()) if is_list else (partition_by,)
        if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
            raise InputError(f'partition_by={partition_by!r} is not a list of columns such as ["day"].')
        self.partition_by = names  # type: ignore[assignment]

    def _folders(self, rows: list[Row]) -> dict[str, list[int]]:
        """The positions of each partition's rows."""
        if not self.partition_by:
            return {"": list(range(len(rows)))}
        levels = [self._level(rows, name) for name in self.partition_by]
        positions = defaultdict(list)
        for position, folder in enumerate(map("/".join, zip(*levels, strict=True))):
            positions[folder].append(position)
        return positions

    def _level(self, rows: list[Row], name: str) -> list[str]:
        for row in rows:
            if name not in row:
                raise InputError(
                    f"partition_by names {name!r}, which a record lacks. It has: {', '.join(row):.200}."
                )
        with naming(self.name, name):
            texts = [
                cell_text(value) or (value if type(value) is str else None) for value in column_of(rows, name)
            ]
        folders = {text: folder_name(name, text) for text in set(texts)}
        for text, folder in folders.items():
            if len(folder) > _LONGEST_NAME:
                raise InputError(f"{text!r:.60}, in the column {name!r}, is too long to name a partition.")
        return [folders[text] for text in texts]

    def _members(self, folders: Iterable[str], suffix: str, staged: Staged) -> Iterator[tuple[str, str]]:
        """Each folder and its file, to be written. Then the files of vanished partitions are removed."""
        if not self.partition_by:
            yield "", ""
            return
        members = {folder: _member(folder, suffix) for folder in sorted(folders)}
        with writing(self.path):
            _make_folders(members, staged)
        yield from members.items()
        with writing(self.path):
            for member in staged.members():
                folder = member.rpartition("/")[0]
                if folder not in members and member == _member(folder, suffix):
                    staged.remove(member)


def _member(folder: str, suffix: str) -> str:
    """The name is a digest of the folder's, which marks the file as ours and a copy elsewhere as not.

    A list of the files that were written would be one more file for other tools to trip on.
    """
    return f"{folder}/part-{digest_of('partition', 1, folder)[:16]}.{suffix}"


def _make_folders(folders: Iterable[str], staged: Staged) -> None:
    levels = {
        "/".join(parts[: depth + 1])
        for parts in (f.split("/") for f in folders)
        for depth in range(len(parts))
    }
    for folder in sorted(levels):
        try:
            os.mkdir(os.path.join(staged.folder, folder))
        except FileExistsError:
            raise InputError(
                f"the partition {folder} differs from another only in case, which this file system ignores."
            ) from None


class Backlog:
    """Each partition's rows, in chunks on disk, until the last row has shown what the columns are."""

    def __init__(self, staged: Staged) -> None:
        self._output = staged.output
        self.chunks: dict[str, list[tuple[int, int]]] = {}
        with writing(self._output):
            self._file = open(os.path.join(staged.folder, "backlog"), "w+b")  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        with suppress(OSError):
            self._file.close()
            os.unlink(self._file.name)

    def add(self, folder: str, data: bytes) -> None:
        with writing(self._output):
            self.chunks.setdefault(folder, []).append((self._file.tell(), len(data)))
            self._file.write(data)

    def read(self, folder: str) -> Iterator[bytes]:
        for offset, size in self.chunks.get(folder, ()):
            with writing(self._output):
                self._file.seek(offset)
                data = self._file.read(size)
            yield data
