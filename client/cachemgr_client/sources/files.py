"""Whole files: a record is a path, and user code reads the file."""

import os
import time
from typing import Any

from cachemgr.digests import digest_of
from cachemgr.errors import InputError
from cachemgr_client.file_digests import digest_file, fresh_status, is_settled, stamp_of
from cachemgr_client.sources import remote
from cachemgr_client.sources.content import Spool
from cachemgr_client.sources.source import Paths, Reading, Source
from cachemgr_client.sources.split import InputChanged, InputFile, Scan, Split

# The stamp under which this process verified a split, and whether it was settled, until `confirm`.
# The scan's stamp will not do: a worker on another host sees another device.
_verified: dict[Split, tuple[str, bool]] = {}


class FilesSource(Source):
    name = "read_files"
    whole_files = True

    def __init__(self, paths: Paths) -> None:
        super().__init__(paths)
        for url in filter(remote.is_url, self.paths):
            raise InputError(
                f"read_files yields local paths, and {url} is a URL. Mount it, or copy it to a directory."
            )

    @property
    def options(self) -> dict[str, Any]:
        return {"format": 1}

    def scan(self, file: InputFile, earlier: Scan | None, spool: Spool | None) -> Scan:
        return Scan("", (), 0, (file.size,), (_origin(file),))

    def read(self, split: Split, batch_size: int) -> Reading:
        from pathlib import Path

        _verified[split] = _verify(split, split.stamp)
        return Reading([[Path(split.path)]])

    def head(self, file: InputFile, count: int) -> list[Any]:
        from pathlib import Path

        return [Path(file.path)][:count]

    def confirm(self, split: Split) -> None:
        stamp, settled = _verified.pop(split, (None, False))
        current, _ = _verify(split, stamp if settled else split.stamp)
        # Equal bytes are not enough: the file may have been rewritten, read by user code and restored.
        if stamp not in (None, current):
            raise InputChanged(split.path)

    def locate(self, split: Split, index: int) -> str:
        return split.path


def _origin(file: InputFile | Split) -> str:
    from pathlib import PurePath

    return digest_of("file", str(PurePath(file.path)), digest_file(file.location))


def _verify(split: Split, trusted_stamp: str | None) -> tuple[str, bool]:
    now = time.time()
    try:
        status = fresh_status(split.location)
        if stamp_of(status) != trusted_stamp and _origin(split) != split.origin:
            raise InputChanged(split.path)
        # User code opens the path as given, which leads elsewhere once the working directory has changed.
        if split.path != split.location and not os.path.samestat(status, os.stat(split.path)):
            raise InputChanged(split.path)
    except OSError:
        raise InputChanged(split.path) from None
    return stamp_of(status), is_settled(status, now)
