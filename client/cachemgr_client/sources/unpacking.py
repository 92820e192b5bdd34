"""The bytes inside a compressed file, or inside an archive of one file. The content tells which it is."""

import io
import re
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from cachemgr_client.sources.window import Window

START_SIZE = 512
_BLOCK_SIZE, _INPUT_SIZE = 1 << 20, 1 << 16
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x19\x1c-\x1f]")

Blocks = Generator[bytes, None, None]


class DamagedFileError(Exception):
    """The message continues a sentence that begins with the file's name."""


class _Stream(io.RawIOBase):
    """Blocks as the file object that libraries want. It has no name, so they go by its content."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        return self._window.peek(size)

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._window.take(min(len(buffer), self._window.fill(1)))
        except Exception as error:
            self.failure = error
            raise
        buffer[: len(data)] = data
        return len(data)


def unpacked(window: Window, path: str | None) -> Window:
    """The window itself, if nothing is packed. A local file's `path` saves a copy of a zip."""
    # Text is not shown to the libraries, whose import takes longer than the scan of an appended log.
    if not _CONTROL_BYTE.search(window.peek(START_SIZE)):
        return window
    if window.peek(4) == b"PK\x03\x04":
        return _decompressed(Window(_zip_member(window, path)))
    window = _decompressed(window)
    is_tar = window.peek(START_SIZE)[257:263] in (b"ustar\0", b"ustar ")
    return _decompressed(Window(_tar_member(window))) if is_tar else window


def _decompressed(window: Window) -> Window:
    from xopen import xopen

    stream: Any = _Stream(window)
    if not _CONTROL_BYTE.search(window.peek(START_SIZE)):
        return window
    # pzstd begins with a frame for readers to skip, which xopen does not know.
    file = xopen(stream, "rb", threads=0, format="zst" if window.peek(4) == b"P*M\x18" else None)
    return window if file is stream else Window(_all_members(file, stream))


def _all_members(file: IO[bytes], stream: _Stream) -> Blocks:
    """But for gzip's, the libraries' files refuse padding, or take a damaged member for the end."""
    library = sys.modules[type(getattr(file, "raw", file)).__module__.removesuffix("._zstdfile")]
    with _blaming_the_file(stream):
        if not (begin := _decompressor_of(library)):
            yield from _blocks(file)
            return
        data = stream.read(_INPUT_SIZE)
        while data:
            member = begin()
            while not member.eof:
                if member.needs_input and not (data := data or stream.read(_INPUT_SIZE)):
                    raise EOFError
                if block := member.decompress(data, _BLOCK_SIZE):
                    yield block
                data = b""
            data = member.unused_data.lstrip(b"\0")
            while not data and (more := stream.read(_INPUT_SIZE)):
                data = more.lstrip(b"\0")


def _decompressor_of(library: Any) -> Any:
    if hasattr(library, "ZstdDecompressor"):
        window = library.DecompressionParameter.window_log_max
        return partial(library.ZstdDecompressor, options={window: window.bounds()[1]})
    return getattr(library, "LZMADecompressor", None) or getattr(library, "BZ2Decompressor", None)


def _zip_member(window: Window, path: str | None) -> Blocks:
    import shutil
    import tempfile
    import zipfile

    stream = _Stream(window)
    with open(path, "rb") if path else tempfile.TemporaryFile() as file:
        if not path:  # a zip file's directory is at its end
            shutil.copyfileobj(stream, file, _BLOCK_SIZE)
        with _blaming_the_file(stream), zipfile.ZipFile(file) as archive:
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                raise DamagedFileError("is a workbook or a document. Save it as CSV or as text.")
            names = [name for name in archive.namelist() if _is_content(name)]
            if len(names) > 1:
                raise _several_files(names, "zip")
            for name in names:
                with archive.open(name) as member:
                    yield from _blocks(member)


def _tar_member(window: Window) -> Blocks:
    import tarfile

    stream: Any = _Stream(window)
    names = []
    with _blaming_the_file(stream), tarfile.open(fileobj=stream, mode="r|") as archive:
        for entry in archive:
            if entry.isfile() and _is_content(entry.name):
                names.append(entry.name)
                if len(names) > 1:
                    raise _several_files(names, "tar")
                yield from _blocks(archive.extractfile(entry))
    while stream.read(_BLOCK_SIZE):  # a compressed file's checksum is at its end
        pass


def _is_content(name: str) -> bool:
    """Not a folder, and not what macOS adds."""
    return not (name.endswith("/") or name.startswith("__MACOSX/") or name.rpartition("/")[2].startswith("."))


def _several_files(names: list[str], protocol: str) -> DamagedFileError:
    return DamagedFileError(
        f"is an archive of several files, such as {names[0]!r} and {names[1]!r}. "
        f'Unpack it, or choose among them by putting "{protocol}://**/*::" before its path.'
    )


def _blocks(file: Any) -> Iterable[bytes]:
    return iter(partial(file.read, _BLOCK_SIZE), b"")


@contextmanager
def _blaming_the_file(stream: _Stream) -> Iterator[None]:
    """Each library has exceptions of its own. A failure to get the bytes is not the file's fault."""
    try:
        yield
    except (DamagedFileError, MemoryError):
        raise
    except Exception as error:
        if stream.failure is not None:
            raise stream.failure from None
        if isinstance(error, EOFError):
            raise DamagedFileError("is truncated. Is it still being written or copied?") from None
        raise DamagedFileError(f"is damaged, or is packed in a way that cannot be read ({error}).") from None
