"""What one observer knows: what its records share, what the present one read, and what does not count."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from types import FrameType
from typing import Any

from cachemgr.cache import Memo
from cachemgr.item import SideInput
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.side_inputs import probes
from cachemgr_client.side_inputs.books import Book
from cachemgr_client.side_inputs.credentials import is_credential
from cachemgr_client.side_inputs.file_probes import scratch
from cachemgr_client.side_inputs.findings import Findings, Loaded, Observed
from cachemgr_client.side_inputs.holders import Holders, Site, changed_since_loaded, remembered
from cachemgr_client.side_inputs.peers import NETWORK_CALL
from cachemgr_client.side_inputs.places import is_within

# A path's content in the key says nothing of its times, permissions or links.
_COVERED_BY_CONTENT = frozenset({probes.FILE, probes.FILES, probes.EXISTS, probes.SIZE, probes.LISTING})


@quick_dataclass(eq=False)
class Watch:
    memos: list[Any]
    exempt: set[str]
    memo: Memo | None
    holders: Holders
    ignored: frozenset[str]
    on_untracked: Callable[[str], None] | None
    accepts: bool
    per_record: bool

    entry: FrameType | None = None
    """The frame that entered the observer, while it is entered."""
    order: int = 0
    thread: int = 0
    loops: set[int] = field(default_factory=set)
    """The threads to whose event loops it has handed work."""
    loaded: list[Loaded] = field(default_factory=list)
    """The record of each of `memos`, from the first entry on."""
    inherited: list[Findings] = field(default_factory=list)
    """The memos' findings, kept even if another thread clears a memo that this task has used."""
    record: Book | None = None
    """The present record's own book, once it has touched something."""
    records: int = 0
    temporary: set[str] = field(default_factory=set)
    """Absolute paths that `tempfile` made up."""
    assigned: set[str] = field(default_factory=set)
    """Variables that the operation itself set."""
    moved: bool = False
    """It has changed directory, so a relative path would mean another file to the next run."""
    announced: set[str] = field(default_factory=set)
    secrets: set[str] = field(default_factory=set)
    """What it has sent to a service in order to sign in."""

    def __post_init__(self) -> None:
        self.shared = Book(self.memo)
        self._reading_records: Counter[Site] | None = None
        self._last_outputs: Iterable[str] = ()

    def own_book(self) -> Book:
        """Where what belongs to the present record alone is entered."""
        if not self.per_record:
            return self.shared
        if self.record is None:
            self.record = Book(self.memo)
        return self.record

    def knows(self, kind: str, name: str) -> bool:
        key = kind, name
        return key in self.shared.findings.digests and not (
            self.loaded or self.moved or name in self.shared.glances
        )

    def is_own(self, kind: str, name: str) -> bool:
        if kind == probes.ENV:
            return name in self.assigned or name in self.ignored
        book = self.record or self.shared
        if kind not in probes.PATH_KINDS or not (book.created or self.temporary):
            return False
        path = os.path.abspath(name)
        return is_within(path, book.created) or is_within(path, self.temporary)

    def is_exempt(self, kind: str, name: str) -> bool:
        return (
            bool(self.exempt)
            and kind in _COVERED_BY_CONTENT
            and is_within(os.path.abspath(name), self.exempt)
        )

    def counts(self, side: SideInput) -> bool:
        return not (self.is_own(side.kind, side.name) or self.is_exempt(side.kind, side.name))

    def wrote(self, name: str, *, created: bool) -> None:
        path, book = os.path.abspath(name), self.own_book()
        if not is_within(path, self.temporary):
            book.outputs.setdefault(path, path if self.moved else name)
            if created:
                book.created.add(path)
                for glanced in [each for each in book.glances if os.path.abspath(each) == path]:
                    book.findings.digests.pop((probes.EXISTS, glanced), None)
                    book.glances.remove(glanced)

    def end_record(self, book: Book) -> Observed | None:
        self.record = None
        if book.sites:
            self._reading_records = self._reading_records or Counter()
            self._reading_records.update(book.sites)
        if book.outputs:
            # Records run in any order, so a file that each of them overwrites is only scratch space.
            rewritten, self._last_outputs = self._last_outputs, list(book.outputs)
            for path in book.outputs.keys() & rewritten:
                name = book.outputs.pop(path)
                if path in book.cleared or os.path.isfile(path):
                    book.findings.add([scratch(os.path.join(name, "") if path in book.cleared else name)])
        found = book.checked(self._without_credentials(book.findings.frozen()))
        return None if found == Observed() else found

    def result(self) -> Observed:
        shared = self.shared
        for findings in self.inherited:
            found = findings.frozen()
            shared.findings.merge(replace(found, side_inputs=tuple(filter(self.counts, found.side_inputs))))
        found = shared.checked(self._without_credentials(shared.findings.frozen()))
        fresh = {site for site, count in (self._reading_records or {}).items() if count == self.records}
        earlier = [
            side
            for side in remembered(self.holders, fresh)
            if (side.kind, side.name) not in shared.findings.digests and self.counts(side)
        ]
        if not earlier and self.record is None:
            return found
        everything = Findings()
        everything.merge(found)
        if self.record is not None:  # it has not ended, so nobody else has been told of it
            everything.merge(self.record.checked(self._without_credentials(self.record.findings.frozen())))
        earlier = list(self._without_credentials(Observed(tuple(earlier))).side_inputs)
        everything.add(earlier)
        if side := next(filter(shared.has_changed, earlier), None):
            everything.unstorable = everything.unstorable or changed_since_loaded(side.name)
        return everything.frozen()

    def _without_credentials(self, found: Observed) -> Observed:
        calls = self.announced | self.shared.findings.untracked
        if not (found.side_inputs and any(what.startswith(NETWORK_CALL) for what in calls)):
            return found
        sides = [side for side in found.side_inputs if not is_credential(side.kind, side.name, self.secrets)]
        return replace(found, side_inputs=tuple(sides))
