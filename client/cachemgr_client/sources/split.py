"""An input file, what a scan of it finds, and its splits."""

from typing import Any, NamedTuple

from cachemgr.digests import digest_bytes, digest_of
from cachemgr.errors import CacheError

# Plain data, from the top of a file, that its splits need to become records: a CSV header.
Layout = tuple[Any, ...]
REVISED, DOUBTFUL = ("revised",), ("doubtful",)
"""One follows the layout in the origin of a split that an earlier release read otherwise, or that is refused
unless an option settles a doubt. Results that were stored for the same bytes then miss."""


class InputFile(NamedTuple):
    path: str  # as the user wrote it
    size: int  # as stored
    location: str  # an absolute path or a URL
    stamp: str  # differs once the file has changed; empty where nothing does
    fields: tuple[tuple[str, str | None, str], ...] = ()  # from `name=value` folders: name, text and type


class Scan(NamedTuple):
    stamp: str  # empty unless every later change must alter it
    layout: Layout
    start: int
    sizes: tuple[int, ...]
    origins: tuple[str, ...]
    places: tuple[Layout, ...] = ()  # where offsets do not say it: each split's place, to end its layout
    is_sequential: bool = False  # the only way to an offset is through all that precedes it


class Split(NamedTuple):
    """Offset and size count the file's content: decompressed, and in UTF-8 where it is transcoded."""

    origin: str
    path: str
    offset: int
    size: int
    location: str
    stamp: str
    layout: Layout
    is_last: bool
    spool: str  # a directory that may hold the split's bytes
    data: bytes = b""  # the encoded records, where there is no file
    is_sequential: bool = False


class InputChanged(CacheError):
    """A file is no longer what was scanned."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} changed while the job was reading it."


def origin_of(data: bytes | memoryview, layout: Layout) -> str:
    return digest_of("split", digest_bytes(data), layout)


def has_origin(data: bytes, layout: Layout, origin: str) -> bool:
    """Whether a split's bytes are those that were scanned. They decided what follows its layout."""
    digest = digest_bytes(data)
    return any(digest_of("split", digest, layout + tag) == origin for tag in ((), REVISED, DOUBTFUL))
