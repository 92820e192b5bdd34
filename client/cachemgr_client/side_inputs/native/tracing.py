"""What an observer and Python's hooks ask of the native side."""

import sys
from contextlib import suppress
from types import FrameType

from cachemgr_client import early_reads
from cachemgr_client.side_inputs.file_probes import DATABASE
from cachemgr_client.side_inputs.findings import Observed
from cachemgr_client.side_inputs.native import children, library, reach
from cachemgr_client.side_inputs.native.library import Event, Kind
from cachemgr_client.side_inputs.native.loaders import LoaderBounds, loading_lately
from cachemgr_client.side_inputs.native.open_files import open_databases
from cachemgr_client.side_inputs.native.reads import Reads
from cachemgr_client.side_inputs.native.routing import router
from cachemgr_client.side_inputs.native.traces import Command, Share, Trace
from cachemgr_client.side_inputs.recording import share, take
from cachemgr_client.side_inputs.threads import current, unobserved
from cachemgr_client.side_inputs.watch import Watch

_CERTAIN = Share(in_doubt=False, accepted=False)
_UNSEEN = "native code ({}), whose reads only cachemgr's C library can see"
_UNSEEN_DATABASE = "a database (a connection that was opened or attached out of sight)"
# As in uv's builds of Python. The C library leaves the interpreter's own reads to Python's hooks.
_IS_SQLITE_BUILT_IN = "_sqlite3" in sys.builtin_module_names

_modules_seen = 0


def look_again() -> None:
    """A library has been loaded without an import."""
    global _modules_seen
    _modules_seen = 0


class Tracing(Trace):
    """One observer's part. Its methods are called muted."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._bounds: LoaderBounds | None = None
        self._is_new = True

    def enter(self) -> None:
        watch = self.watch
        watches = current.watches()
        self.enclosing = () if watches == [watch] else tuple(each for each in watches if each is not watch)
        router.enter(self)
        if self._is_new:
            self._is_new = False
            self._begin()
        if watch.loaded and not router.is_absent:
            self._bounds = self._bounds or LoaderBounds(self, self._absorb_quietly)
            self._bounds.start()

    def leave(self) -> None:
        if self._bounds:
            self._bounds.stop()
        router.leave(self)
        if self.is_dirty:
            self.settle()

    def _begin(self) -> None:
        global _modules_seen
        watch = self.watch
        self.misses = [memo.cache_info().misses for memo in watch.memos]
        if router.library is None and not router.is_absent:
            if _modules_seen != len(sys.modules):
                _modules_seen = len(sys.modules)
                if sys.platform != "linux" or library.has_native_readers():
                    router.start()
            # SQLite is always loaded, and the connection may be older than cachemgr's import.
            if early_reads.has_opened_a_database or any(map(reach.makes_queries, watch.holders)):
                router.start()
        if router.library:
            router.library.rebind()
            reads = Reads(router.library, self, _CERTAIN._replace(in_doubt=True), [])
            for path in open_databases(watch.holders):
                reads.add(Event(Kind.READ, path, router.library.stamp(Kind.READ, path), 0, 0), set())
        elif router.is_absent:
            self._warn_of_readers()

    def _warn_of_readers(self) -> None:
        if reader := reach.native_reader_in(self.watch.holders):
            share(Observed(untracked=(_UNSEEN.format(reader),)), None)

    def unseen(self) -> set[str]:
        """What the code names, though nothing that was observed accounts for it."""
        watch, found = self.watch, set()
        if not self.has_started_children and any(map(reach.uses_standard_input, watch.holders)):
            found.add("a pipe")
        if router.is_absent and (reader := reach.native_reader_in(watch.holders)):
            found.add(_UNSEEN.format(reader))
        elif router.is_absent or (
            _IS_SQLITE_BUILT_IN and (early_reads.has_opened_a_database or self.has_connected)
        ):
            queries = [code for code in watch.holders if reach.makes_queries(code)]
            if queries and (not self._has_connected() or any(map(reach.attaches, queries))):
                found.add(_UNSEEN_DATABASE)
        return found

    def _has_connected(self) -> bool:
        books = [self.watch.shared.findings, *self.watch.inherited]
        return self.has_connected or any(kind == DATABASE for each in books for kind, _ in each.digests)

    def absorb(self, caller: FrameType | None) -> None:
        """Enter what the inbox holds."""
        loading = loading_lately(self, caller)
        for loaded in list(self.families.values()):
            loaded.extend(each for each in loading if each not in loaded)
        events = []
        with suppress(IndexError):
            while True:
                events.append(self.inbox.popleft())
        emptied = {event.name for event, _ in events if event.kind == Kind.CREATE}
        # Last, since `on_untracked` may raise.
        events.sort(key=lambda pair: pair[0].kind == Kind.NETWORK)
        for event, how in events:
            assert router.library
            Reads(router.library, self, how, loading).add(event, emptied)

    def _absorb_quietly(self) -> None:
        """Nothing can be raised where a loader starts or ends, so `on_untracked` waits for the record."""
        with unobserved():
            router.route()
            refusing, self.watch.on_untracked = self.watch.on_untracked, self.postponed.append
            try:
                self.absorb(None)
            finally:
                self.watch.on_untracked = refusing
                self.watch.announced.difference_update(self.postponed)

    def settle(self) -> None:
        """At the end of a record, or of the observer's stretch."""
        router.route()
        if not self.is_dirty:
            return
        self.is_dirty = False
        try:
            self.absorb(None)
            self._settle_paths_and_children()
        except OSError as error:
            if error is current.refusal:
                raise
            self.watch.shared.findings.unstorable = f"what it read could not be observed: {error}"
        finally:
            for family in list(self.families):
                router.forget(family, self)
            self.examined, self.opened, self.listed = {}, set(), set()
            self.families, self.expected, self.postponed = {}, [], []

    def _settle_paths_and_children(self) -> None:
        assert router.library
        for path, (event, how, loading) in list(self.examined.items()):
            Reads(router.library, self, how, loading).examined(event, path)
        for family, loading in list(self.families.items()):
            children.settle(family, Reads(router.library, self, family.shares[self], loading))
        unseen = [children.child_process(each.program) for each in self.expected if not each.is_quiet]
        take(self.watch, Observed(untracked=(*self.postponed, *unseen)), [])


def catch_up(caller: FrameType | None) -> None:
    """Before Python's own hooks go on, so that the books have reads and writes in their order."""
    router.route()
    for watch in current.watches():
        trace = router.entered.get(watch)
        if isinstance(trace, Tracing) and trace.inbox:
            trace.absorb(caller)


def expect_child(command: Command) -> bool:
    """Whether the child that this thread is about to start can be traced."""
    can_trace = router.start()
    for trace in filter(None, map(router.entered.get, current.watches())):
        trace.has_started_children = True
        if can_trace:
            trace.expected.append(command)
            trace.is_dirty = True
    return can_trace


def expect_database() -> None:
    router.start()  # for what the connection goes on to attach, or to read in a later step
    for trace in filter(None, map(router.entered.get, current.watches())):
        trace.has_connected = True
