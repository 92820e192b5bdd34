"""Loads the C library, and reads its log."""

import enum
import os
import re
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

PATH = os.path.join(os.path.dirname(__file__), "libcachemgr-trace.so")

_HEADER = struct.Struct("=QQIHH")
_BLOCK_SIZE = 1 << 16

# Native code that opens no file by name and no socket: Python's, cachemgr's own dependencies', the system's.
_HARMLESS = re.compile(
    r"/lib-dynload/(?!_g?dbm)|/gconv/|libcachemgr-trace"
    r"|-packages/(numpy|scipy(?!/io/)|blake3|msgpack|zstandard|pyfastcdc|pydantic_core|markupsafe|ijson|fastavro"
    r"|isal|zlib_ng|backports|psutil|yaml|charset_normalizer|hiredis|tornado|zmq|pyzmq|jiter|regex|rpds)[/.]"
    r"|/(ld-|lib(python3|(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|z|bz2|lzma|zstd|ssl|crypto|ffi|uuid|sqlite3"
    r"|expat|mpdec|readline|tinfow?|ncursesw?|nss_\w+)[.-]))[^/]*$"
)


class Kind(enum.StrEnum):
    """As in `src/trace.h`, which explains each."""

    READ = "r"
    UPDATE = "u"
    MODIFY = "m"
    CREATE = "c"
    WRITE = "w"
    TEMPORARY = "t"
    STATUS = "s"
    EXISTS = "e"
    LIST = "l"
    GLOB = "g"
    TREE = "f"
    VARIABLE = "v"
    NETWORK = "n"
    START = "x"
    FAILED = "y"
    STARTED = "z"
    CLOCK = "k"
    ENTROPY = "q"


class Event(NamedTuple):
    kind: Kind
    name: str
    stamp: int
    thread: int
    family: int


def may_read(library: str) -> bool:
    return not _HARMLESS.search(library)


def has_native_readers() -> bool:
    """Whether the process has loaded a library that may read for itself."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            loaded = set(re.findall(rb" r-xp .*? (/.*\.so\b.*)", maps.read()))
    except OSError:
        return False
    return any(may_read(os.fsdecode(path)) for path in loaded)


class Library:
    """Raises OSError where it was not built or cannot work."""

    def __init__(self) -> None:
        if sys.platform != "linux" or not os.path.exists(PATH):
            raise OSError("it was not built")
        import ctypes

        # PyDLL keeps the GIL, so no other thread forks in the middle of a call.
        functions = ctypes.PyDLL(PATH)
        self._open_log = functions.cachemgr_open_log
        self._next_epoch = functions.cachemgr_next_epoch
        self._next_epoch.argtypes = [ctypes.c_uint64]
        self._stamp = functions.cachemgr_stamp
        self._stamp.restype = ctypes.c_uint64
        self.rebind = functions.cachemgr_rebind
        self.mute = functions.cachemgr_mute
        self.active, self.logged, self.lost = (
            ctypes.c_int.in_dll(functions, f"cachemgr_{name}") for name in ("active", "logged", "lost")
        )
        self._start_log()
        self.rebind()

    def _start_log(self) -> None:
        path = PATH
        if re.search(r"[\s:$]", path):  # LD_PRELOAD has no way to quote these
            path = f"/proc/{os.getpid()}/fd/{os.open(PATH, os.O_RDONLY)}"
        self._log = self._open_log(os.fsencode(path))
        self._offset = 0
        if self._log < 0:
            raise OSError("/proc is not mounted")

    def after_fork(self) -> None:
        self.active.value = 0
        os.close(self._log)
        self._start_log()

    def stamp(self, kind: Kind, path: str) -> int:
        return int(self._stamp(ord(kind), os.fsencode(path)))

    def new_events(self) -> Iterator[Event]:
        self._next_epoch(self._offset)
        more = True
        while more:
            block = os.pread(self._log, _BLOCK_SIZE, self._offset)
            position, more = 0, len(block) == _BLOCK_SIZE
            while position + _HEADER.size <= len(block):
                thread, stamp, family, length, kind = _HEADER.unpack_from(block, position)
                end = position + _HEADER.size + length
                if end > len(block):  # the rest is in the next block, or is still being written
                    break
                self._offset += end - position
                position = end
                yield Event(Kind(chr(kind)), os.fsdecode(block[end - length : end]), stamp, thread, family)
