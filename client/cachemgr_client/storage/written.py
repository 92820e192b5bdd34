"""Copies of the files that a kept call wrote. A hit needs those files, and running it again costs money.

The copies are ordinary items of this host's cache. Only its own are trusted, since each says what to write.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from cachemgr.description import Description, Operation
from cachemgr.digests import digest_bytes, digest_of
from cachemgr.errors import MissingItemError
from cachemgr.item import Item, SideInput
from cachemgr_client.data.provenance import Provenance
from cachemgr_client.side_inputs.file_probes import WRITTEN
from cachemgr_client.side_inputs.probes import probe
from cachemgr_client.storage.session import Session
from cachemgr_client.storage.validity import Objection, Validity

_OPERATIONS = (Operation("written file", "1"),)
_MOST_BYTES = 16 * 1024**2


def _origin(side: SideInput) -> str:
    return digest_of("written file", side.name, side.digest)


def save_copies(session: Session, job: str, label: str, provenance: Provenance) -> None:
    if session.manager.foreign:  # others could read them there
        return
    for side in (side for side in provenance.side_inputs if side.kind == WRITTEN):
        with suppress(OSError):
            status = os.lstat(side.name)
            if stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES:
                with open(side.name, "rb") as file:
                    data = file.read()
                item = Item(
                    Description(_origin(side), _OPERATIONS),
                    size=len(data),
                    digest=digest_bytes(data),
                    seconds=provenance.seconds,
                    job=job,
                    labels=(label,),
                    notes={"mode": status.st_mode & 0o777},
                )
                if probe(WRITTEN, side.name, session.memo) == side.digest:
                    session.tiers.local.publish([(item, data)])


class Restoring(Validity):
    """It has no objection to a file that it can put back with nothing lost. `restore` must follow a hit."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._copies: dict[SideInput, Item] = {}

    def to_side_inputs(self, side_inputs: Iterable[SideInput]) -> Objection | None:
        return super().to_side_inputs(side for side in side_inputs if not self._can_restore(side))

    def _can_restore(self, side: SideInput) -> bool:
        if side.kind == WRITTEN and self.world.first_changed([side]) and not os.path.islink(side.name):
            present = SideInput(WRITTEN, side.name, probe(WRITTEN, side.name, self._session.memo) or "")
            if (copy := self._copy_of(side)) and (not os.path.lexists(side.name) or self._copy_of(present)):
                self._copies[side] = copy
        return side in self._copies

    def _copy_of(self, side: SideInput) -> Item | None:
        [items] = self._session.tiers.local.lookup([_origin(side)], _OPERATIONS)
        return next((item for item in items if not item.foreign), None)

    def restore(self, side_inputs: Iterable[SideInput]) -> bool:
        for side in self._copies.keys() & side_inputs:
            item, partial = self._copies[side], f"{side.name}.{os.urandom(4).hex()}.tmp"
            try:
                data = self._session.tiers.local.read(item)
                with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(data)
                os.chmod(partial, item.notes["mode"])
                os.replace(partial, side.name)
            except (OSError, MissingItemError):
                with suppress(OSError):
                    os.remove(partial)
                return False
        return True
