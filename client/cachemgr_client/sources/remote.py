"""Files behind fsspec URLs."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from cachemgr.errors import CacheError, InputError
from cachemgr_client.sources.split import InputFile

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://|.+::[A-Za-z][\w+.-]+://")
_BLOCK_SIZE = 8 << 20
# Object stores change these with the content. Times alone are too coarse to trust.
_VERSION_FIELDS = ("ETag", "etag", "generation")


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def is_web(url: str) -> bool:
    """A web server may ignore ranges, and its ETag is often just a time and a size."""
    return url.startswith(("http://", "https://"))


def filesystem(url: str) -> tuple[Any, str]:
    """The file system of a URL and the path within it."""
    from fsspec.core import url_to_fs

    try:
        system, path = url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        way_out = " Run: pip install 'cachemgr[s3]'" if url.startswith("s3") else ""
        raise InputError(f"{url}: {error}.{way_out}") from error
    return system, path


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Each backend has exceptions of its own, with no common base."""
    try:
        yield
    except (OSError, CacheError):
        raise
    except Exception as error:
        raise OSError(str(error) or type(error).__name__) from error


def expand(url: str) -> list[InputFile]:
    """The object that a URL names, or those under it or matching it, sorted."""
    with as_os_errors():
        system, path = filesystem(url)
        try:
            details = system.info(path)
        except FileNotFoundError:
            if is_web(url) or not glob.has_magic(path):
                raise
            found = system.glob(path, detail=True)
            root = path[: re.split(r"[*?\[]", path)[0].rfind("/") + 1]
        else:
            if details["type"] != "directory":
                return [_input_file(url, details)]
            found = system.find(path, detail=True)
            root = path.rstrip("/") + "/"
    chain = url[url.index("::") :] if "::" in url else ""
    wants_hidden = "/." in "/" + path[len(root) :]
    return [
        _input_file(system.unstrip_protocol(name) + chain, details)
        for name, details in sorted(found.items())
        if details["type"] != "directory" and not name.endswith("/")
        if wants_hidden or "/." not in "/" + name.removeprefix(root)
    ]


def _input_file(url: str, details: Mapping[str, Any]) -> InputFile:
    size = details.get("size") or 0
    versions = [str(details[field]) for field in _VERSION_FIELDS if details.get(field)]
    if not versions or is_web(url):
        return InputFile(url, size, url, "")
    modified = details.get("LastModified")
    # A listing may give fractions of a second where a HEAD request gives none.
    second = int(modified.timestamp()) if isinstance(modified, datetime) else ""
    return InputFile(url, size, url, f"{':'.join(versions)}:{size}:{second}")


def current_stamp(url: str) -> str:
    with suppress(OSError), as_os_errors():
        system, path = filesystem(url)
        return _input_file(url, system.info(path)).stamp
    return ""


def blocks(url: str) -> Iterator[bytes]:
    with as_os_errors():
        system, path = filesystem(url)
        with system.open(path, "rb", block_size=0 if is_web(url) else _BLOCK_SIZE) as file:
            while block := file.read(_BLOCK_SIZE):
                yield block


def random_access(url: str) -> tuple[Callable[[int, int], bytes], int]:
    """What reads a range of an object, and its size. A web server that ignores ranges sends it all, once."""
    with as_os_errors():
        system, path = filesystem(url)
        size = system.size(path)
        if not is_web(url) or (size and len(whole := system.cat_file(path, start=0, end=1)) == 1):
            return partial(read_range, url), size
        whole = whole if size else system.cat_file(path)
    return lambda offset, length: whole[offset : offset + length], len(whole)


def read_range(url: str, offset: int, size: int) -> bytes:
    with as_os_errors():
        system, path = filesystem(url)
        try:
            return bytes(system.cat_file(path, start=offset, end=offset + size))
        except OSError:
            # S3 refuses a range that begins past the end, where a local read comes back empty.
            if system.size(path) <= offset:
                return b""
            raise
