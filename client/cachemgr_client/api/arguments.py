"""The origin of a call: the digest of its arguments or records, with the content of the paths among them."""

import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cachemgr.cache import Memo
from cachemgr.embedded import FOLDER
from cachemgr.errors import InputError
from cachemgr.item import SideInput
from cachemgr_client.declared import Declared, OpOptions
from cachemgr_client.file_digests import fresh_status, stamp_of
from cachemgr_client.fingerprint import Unfingerprintable, digest_value
from cachemgr_client.fingerprint.tokens import SCALARS, Token
from cachemgr_client.fingerprint.walk import Walk
from cachemgr_client.side_inputs import SideInputState, patterns, probes

_FLAT = (list, tuple)


class Under(Declared[..., Any]):
    """A value that a fingerprint reads under a declaration's `ignore` and `version`."""

    def __init__(self, value: Any, options: OpOptions) -> None:
        self.function, self.options = value, options


class Inputs:
    """What digesting a call's values found in them."""

    def __init__(self, memo: Memo | None, cache_dir: str) -> None:
        self.memo = memo
        self._cache_dir = cache_dir
        self._checks: list[tuple[str, Callable[[], bool]]] = []
        self._stamps: dict[str, str | None] = {}
        self.paths: list[str] = []
        self.side_inputs: list[SideInput] = []
        """The files in the origin. An enclosing operation depends on them too."""
        self.size = 0
        self.classes: dict[str, type] = {}
        self.with_code: list[Any] = []
        """The values that reach the user's functions or classes, which an observer must know of."""
        self.declared: list[OpOptions] = []
        """Of the functions among the values."""

    @property
    def files(self) -> Iterable[str]:
        return self._stamps.keys()

    def token(self, name: str, value: Any) -> Token:
        """Raises Unfingerprintable."""
        if type(value) in SCALARS:
            return value
        return (self._digest(name, value),)

    def _digest(self, name: str, value: Any) -> str | tuple[Any, ...]:
        plain: Any = value.function if type(value) is Under else value
        if type(plain) in _FLAT and SCALARS.issuperset(map(type, plain)):
            digest = digest_value(plain)
            self._checks.append((name, lambda: _flat_digest(plain) != digest))
            return digest
        walk = Walk.over(value, name, watched=False, on_path=self.path_digest)
        if walk.obstacle:
            raise Unfingerprintable(walk.obstacle.name, walk.obstacle.why)
        self._checks.append((name, walk.changed_by_call))
        self.classes |= walk.classes
        if walk.units or callable(plain):
            self.with_code.append(value)
        declared = [options for at, options in walk.declared.items() if plain is value or at != id(value)]
        self.declared += declared
        files, env = (name for o in declared for name in o.files), (name for o in declared for name in o.env)
        sides = SideInputState(self.memo).declared(files, env) if declared else ()
        self.side_inputs += sides
        return walk.digest(), [side.digest for side in sides]

    def path_digest(self, path: Path) -> str:
        """A file counts by its content, a directory by all that is under it, and a missing path as such."""
        name = os.fspath(path)
        self.paths.append(name)
        files, folders = [name], []
        if os.path.isdir(name):
            try:
                files = [file for file in patterns.files_of(name) if not self._is_the_caches(file)]
            except (InputError, OSError) as error:
                raise Unfingerprintable(f"is a directory that cannot be read whole ({error})") from None
            folders = sorted({name, *map(os.path.dirname, files)})
        for file in files:
            status = _status(file)
            if status and stat.S_ISREG(status.st_mode):
                self.size += status.st_size
            elif status and not folders:
                raise Unfingerprintable("is a pipe or a device")
            self._stamps.setdefault(file, status and stamp_of(status))
        sides = []
        for kind, names in ((probes.FILE, files), (probes.LISTING, folders)):
            for each in names:
                if (digest := probes.probe(kind, each, self.memo)) is None:
                    raise Unfingerprintable("is a path that cannot be read")
                sides.append(SideInput(kind, each, digest))
        self.side_inputs += sides
        return digest_value([side.digest for side in sides])

    def _is_the_caches(self, file: str) -> bool:
        return os.path.abspath(file).startswith(os.path.join(self._cache_dir, FOLDER, ""))

    def changed_file(self) -> str | None:
        """By stamps, which also catch a file that was changed, read and restored."""
        for file, stamp in self._stamps.items():
            status = _status(file)
            if (status and stamp_of(status)) != stamp:
                return file
        return None

    def changed_value(self) -> str | None:
        """The name of a value that the call has changed. A cache that it merely filled does not count."""
        return next((name for name, changed in self._checks if changed()), None)


def _flat_digest(values: Any) -> str | None:
    return digest_value(values) if SCALARS.issuperset(map(type, values)) else None


def _status(path: str) -> os.stat_result | None:
    try:
        return fresh_status(path)
    except (OSError, ValueError):
        return None
