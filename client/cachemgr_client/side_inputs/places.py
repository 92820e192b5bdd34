"""Which paths are the user's, and which belong to the system or to an installed package."""

import os
import re
import sys
from typing import Any

from cachemgr.embedded import FOLDER

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PACKAGES = re.compile(r"[/\\](site|dist)-packages([/\\]|$)")
_VIRTUAL = re.compile(r"/(dev(?!/shm(/|$))|proc|sys)(/|$)")
_SCHEME = re.compile(r".*?[^/\\]{2}:(?=[/\\])")
_LOCALE = re.compile(
    r"/etc/(localtime|timezone)$|/usr/(share|lib)/(zoneinfo|locale)(/|$)|(/private)?/var/db/timezone/"
)


def is_virtual(path: str) -> bool:
    """A kernel's file, which may look regular and yet block or never end."""
    return bool(_VIRTUAL.match(path))


def is_installed(path: str) -> bool:
    """Python's or a package's own file, for which its version stands in."""
    return path.startswith((_STANDARD_LIBRARY, "<frozen ")) or bool(_PACKAGES.search(path))


def is_noise(path: str) -> bool:
    # The garbage collector may close an earlier run's databases in the middle of a step.
    is_kept_for_us = "__pycache__" in path or f"{os.sep}{FOLDER}{os.sep}" in path
    return is_virtual(path) or is_installed(path) or bool(_LOCALE.match(path)) or is_kept_for_us


def scheme_tried(path: str) -> str | None:
    """Where a URL was tried as a path: the folder, such as `https:`, whose absence settled that.

    The rest cannot matter, and may hold a password or a signature.
    """
    found = _SCHEME.match(path)
    return found[0] if found and not os.path.lexists(found[0]) else None


def portable(path: str) -> str:
    """Relative where it can be, so that a copy of the project looks at its own file."""
    absolute, here = os.path.abspath(path), os.getcwd()
    return "." if absolute == here else absolute.removeprefix(here + os.sep)


def path_at(path: Any, dir_fd: int | None = None) -> str:
    name = os.fsdecode(path)
    if dir_fd is None or dir_fd < 0 or os.path.isabs(name):
        return name
    return portable(os.path.join(_path_of(dir_fd), name))


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")


def is_within(path: str, roots: set[str]) -> bool:
    while roots:
        if path in roots:
            return True
        path, child = os.path.dirname(path), path
        if path == child:
            break
    return False
