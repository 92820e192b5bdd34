"""The side inputs as one run sees them."""

import os
import stat
from collections.abc import Iterable

from cachemgr.cache import Memo
from cachemgr.errors import InputError
from cachemgr.item import SideInput
from cachemgr_client.side_inputs import patterns, probes
from cachemgr_client.side_inputs.places import is_virtual
from cachemgr_client.side_inputs.threads import unobserved


class SideInputState:
    """Looks at each name once, so that all the lookups of a run agree."""

    def __init__(self, memo: Memo | None = None) -> None:
        self._memo = memo
        self._digests: dict[tuple[str, str], str | None] = {}

    def look_again(self) -> None:
        """Once steps have run, since one may have written what a later one reads."""
        self._digests = {}

    def first_changed(self, side_inputs: Iterable[SideInput]) -> SideInput | None:
        """One of a kind that is unknown, or that cannot be looked at, counts as changed."""
        for side in side_inputs:
            if self._digest(side.kind, side.name) != side.digest:
                return side
        return None

    def declared(self, files: Iterable[str], env: Iterable[str]) -> tuple[SideInput, ...]:
        with unobserved():
            paths = [os.path.expanduser(name) for name in files]
            names = {(probes.FILES if _is_many(path) else probes.FILE, path) for path in paths}
        names.update((probes.ENV, name) for name in env)
        # No digest is empty, so what cannot be looked at matches nothing later.
        return tuple(SideInput(kind, name, self._digest(kind, name) or "") for kind, name in sorted(names))

    def _digest(self, kind: str, name: str) -> str | None:
        if (kind, name) not in self._digests:
            with unobserved():
                self._digests[kind, name] = probes.probe(kind, name, self._memo)
        return self._digests[kind, name]


def _is_many(name: str) -> bool:
    return os.path.isdir(name) or patterns.is_pattern(name)


def declared_faults(files: Iterable[str]) -> list[str]:
    """A sentence for each declared file, directory or glob that is missing or cannot be read."""
    with unobserved():
        return [fault for name in files if (fault := _fault(os.path.expanduser(name)))]


def _fault(name: str) -> str | None:
    try:
        if not patterns.matches(name):
            return f"{name} matches no file" if patterns.is_pattern(name) else f"{name} does not exist"
        for path in patterns.files_of(name):
            if path != name and not os.path.isfile(path):
                continue  # a socket or a dangling link in a directory counts by its name
            if not stat.S_ISREG(os.stat(path).st_mode) or is_virtual(os.path.realpath(path)):
                return f"{path} is a pipe or a device, so its content cannot be tracked"
            if not os.access(path, os.R_OK):
                return f"{path} cannot be read: Permission denied"
    except InputError as error:
        return str(error)
    except OSError as error:
        return f"{error.filename or name} cannot be read: {error.strerror}"
    return None
