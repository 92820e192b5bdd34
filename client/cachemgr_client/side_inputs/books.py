"""What one record, or a whole task, has read and written, and whether that still stands."""

import os
import time
from dataclasses import replace

from cachemgr.cache import Memo
from cachemgr.item import SideInput
from cachemgr_client.file_digests import fresh_status, is_settled, stamp_of
from cachemgr_client.side_inputs import probes
from cachemgr_client.side_inputs.file_probes import WRITTEN
from cachemgr_client.side_inputs.findings import Findings, Observed
from cachemgr_client.side_inputs.holders import Site
from cachemgr_client.side_inputs.places import is_within


class Book:
    def __init__(self, memo: Memo | None) -> None:
        self.findings = Findings()
        self.created: set[str] = set()
        """Absolute paths that the step itself created or emptied. Reading them back is no side input."""
        self.outputs: dict[str, str] = {}
        """By absolute path, the name of everything that it changed and a hit must find as it was left."""
        self.cleared: set[str] = set()
        """Folders that it removed whole."""
        self.glances: set[str] = set()
        """Paths that only a library has tested. If it then writes one, that was no input."""
        self.sites: set[Site] = set()
        """Where it has read something that may stay in memory."""
        self._memo = memo
        self._stamps: dict[str, tuple[str, bool] | None] = {}

    def look(self, kind: str, name: str) -> SideInput:
        """The side input as it was when it was first entered here."""
        digest = self.findings.digests.get((kind, name))
        if digest is None:
            if kind == probes.FILE:
                self._stamps.setdefault(name, _stamp(name))
            digest = probes.probe(kind, name, self._memo) or ""
        return SideInput(kind, name, digest)

    def checked(self, found: Observed) -> Observed:
        """With the outputs as they are now, and any side input that has changed since it was read."""
        changed = next((side.name for side in found.side_inputs if self.has_changed(side)), None)
        if not (found.side_inputs or self.outputs):
            return found
        sides = tuple(sorted((*probes.with_keys_merged(found.side_inputs), *self._written())))
        return replace(found, side_inputs=sides, unstable=found.unstable or changed)

    def has_changed(self, side: SideInput) -> bool:
        if side.kind == probes.FILE and (before := self._stamps.get(side.name)):
            # The stamp also catches a file that was changed, read, and then restored.
            stamp, settled = before
            after = _stamp(side.name)
            if after is None or after[0] != stamp:
                return True
            if settled and side.digest:
                return False
        return probes.probe(side.kind, side.name, self._memo) != side.digest

    def _written(self) -> list[SideInput]:
        names = set()
        for path, name in list(self.outputs.items()):
            if not is_within(path, self.created):
                names.add(name)
            elif path in self.cleared or (path in self.created and os.path.isdir(path)):
                names.add(os.path.join(name, ""))  # nothing else may be in it
            elif os.path.lexists(path):  # what came and went was temporary
                names.add(name)
        return [SideInput(WRITTEN, name, probes.probe(WRITTEN, name, self._memo) or "") for name in names]


def _stamp(path: str) -> tuple[str, bool] | None:
    now = time.time()
    try:
        status = fresh_status(path)
    except (OSError, ValueError):
        return None
    return (stamp_of(status), is_settled(status, now)) if os.path.isfile(path) else None
