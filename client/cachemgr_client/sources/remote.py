"""Files behind fsspec URLs."""

import glob
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from cachemgr.errors import CacheError, InputError
from cachemgr_client.sources.names import is_marker, literal_root, natural_key
from cachemgr_client.sources.split import InputFile

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://|.+::[A-Za-z][\w+.-]+://")
_BLOCK_SIZE = 8 << 20
_SILENCE_SECONDS = 300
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
        system, path = url_to_fs(url, use_listings_cache=False, **_web_options(url))
    except ImportError as error:
        wanted = "'cachemgr[s3]'" if url.startswith("s3") else "aiohttp" if is_web(url) else None
        way_out = f" Run: pip install {wanted}" if wanted else ""
        raise InputError(f"{url}: {error}.{way_out}") from error
    return system, path


def _web_options(url: str) -> dict[str, Any]:
    """aiohttp gives a whole download five minutes. Only silence should end one."""
    scheme = re.search(r"(?:^|::)(https?)://", url)
    if scheme is None:
        return {}
    from aiohttp import ClientTimeout

    return {scheme[1]: {"timeout": ClientTimeout(total=None, sock_connect=30, sock_read=_SILENCE_SECONDS)}}


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Each backend has exceptions of its own, with no common base."""
    try:
        yield
    except TimeoutError as error:
        raise OSError("the server has stopped answering") from error
    except FileNotFoundError as error:
        # fsspec calls a web page missing whatever kept it from being fetched.
        cause = error.__cause__
        if type(cause).__module__.startswith("aiohttp") and getattr(cause, "status", None) not in (404, 410):
            raise OSError(str(cause) or type(cause).__name__) from error
        raise
    except (OSError, CacheError):
        raise
    except Exception as error:
        raise OSError(str(error) or type(error).__name__) from error


def expand(url: str) -> list[InputFile]:
    """The object that a URL names, or those under it or matching it, in order."""
    with as_os_errors():
        system, path = filesystem(url)
        root, pattern = path.rstrip("/"), ""
        try:
            details = system.info(path)
        except (
            FileNotFoundError,
            PermissionError,
        ):  # under a policy for a prefix, a missing key is forbidden
            if is_web(url):
                raise
            if not (found := _below(system, root)):
                if not glob.has_magic(path):
                    raise
                root = literal_root(
                    path, lambda name: name.rpartition("/")[0], lambda name: bool(_below(system, name))
                )
                pattern = path[len(root) :]
                found = system.glob(glob.escape(root) + pattern, detail=True)
        else:
            is_file = details["type"] != "directory"
            # An object store may hold a key, often an empty marker, beside the folder of that name.
            may_be_folder = not is_web(url) and (url.endswith("/") or not details.get("size"))
            if not is_file:
                found = system.find(path, detail=True)
            elif not (may_be_folder and (found := _below(system, root))):
                return [_input_file(url, details)]
    chain = url[url.index("::") :] if "::" in url else ""
    return [
        _input_file(system.unstrip_protocol(name) + chain, found[name])
        for name in sorted(found, key=natural_key)
        if found[name]["type"] != "directory" and _is_data("/" + name.removeprefix(root), pattern)
    ]


def _below(system: Any, folder: str) -> dict[str, Any]:
    with suppress(OSError):
        found = system.find(folder + "/", detail=True)
        return {name: details for name, details in found.items() if name.startswith(folder + "/")}
    return {}


def _is_data(below: str, pattern: str) -> bool:
    is_hidden = "/." in below and "/." not in "/" + pattern
    return not (below.endswith("/") or is_hidden or is_marker(below, pattern))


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


def blocks(url: str, offset: int = 0) -> Generator[bytes, None, None]:
    with as_os_errors():
        system, path = filesystem(url)
        with system.open(path, "rb", block_size=0 if is_web(url) else _BLOCK_SIZE) as file:
            if offset:
                file.seek(offset)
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
