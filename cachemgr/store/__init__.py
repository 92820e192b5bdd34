"""Item bytes on disk."""

import os
import sys
from contextlib import suppress
from zlib import crc32


def make_private_folder(folder: str) -> None:
    """The folder, and the directory that holds it if that is new too, for their owner alone."""
    if not os.path.isdir(folder):
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)


def this_host() -> str:
    """What process ids are unique within."""
    if sys.platform == "win32":
        return "0" * 8
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{crc32(os.fsencode(os.uname().nodename + namespace)):08x}"


def has_ended(host: str, process: int) -> bool:
    """False where that cannot be told."""
    if sys.platform != "win32" and host == this_host():
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
        # One that was killed keeps its id until its parent has waited for it.
        with suppress(OSError), open(f"/proc/{process}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2].startswith(b"Z")
    return False
