"""Turns events about paths, variables and sockets into an observer's side inputs."""

import os
import re
import stat

from cachemgr.item import SideInput
from cachemgr_client.side_inputs import holders, places, probes
from cachemgr_client.side_inputs.file_probes import DATABASE, PROGRAM, absent
from cachemgr_client.side_inputs.findings import Loaded, Observed
from cachemgr_client.side_inputs.native import reach
from cachemgr_client.side_inputs.native.library import Event, Kind, Library
from cachemgr_client.side_inputs.native.traces import Share, Trace
from cachemgr_client.side_inputs.patterns import is_pattern
from cachemgr_client.side_inputs.peers import network_call
from cachemgr_client.side_inputs.recording import enter, take

# These tune a program, or tell it where it runs, and differ between terminals, workers and machines.
_INCIDENTAL_VARIABLE = re.compile(
    r"_?(HOME|PATH|PWD|OLDPWD|USER|LOGNAME|SHELL|SHLVL|TERM\w*|COLUMNS|LINES|TMP|TEMP|TE?MPDIR|DISPLAY)$"
    r"|(LD|XDG|GLIBC|MALLOC|MIMALLOC|JE|_RJEM|RUST|OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|TBB|CACHEMGR|SLURM)_"
    r"|PYTHON(?!PATH)|.*(THREAD|VERBOSE|COLOR|_PROXY$|_proxy$|_LOG$|_LOG_)"
)
_SQLITE_SIDE_FILE = re.compile(r"-(wal|shm|journal)$")
_SYSTEM = re.compile(r"/(usr|bin|sbin|lib\w*|etc|opt)/")
_VARYING_IN_A_CHILD = re.compile(r"/dev/u?random|/proc/(uptime|loadavg|stat|meminfo|net/|\d+/stat)")
_DELETED = " (deleted)"
_LISTINGS = {Kind.LIST: probes.LISTING, Kind.GLOB: probes.GLOB, Kind.TREE: probes.FILES}


class Reads:
    """Enters events that happened while these memos may have been loading."""

    def __init__(self, library: Library, trace: Trace, share: Share, loading: list[Loaded]) -> None:
        self._library = library
        self._trace = trace
        self._watch = trace.watch
        self._share = share
        self._loading = loading

    def add(self, event: Event, emptied: set[str]) -> None:
        """`emptied` are the paths that this or a later event creates afresh."""
        if event.kind == Kind.VARIABLE:
            self.variable(event.name)
        elif event.kind == Kind.NETWORK:
            self.untracked(network_call((event.name, event.stamp)))
        elif event.family and event.kind == Kind.READ and _VARYING_IN_A_CHILD.match(event.name):
            self.untracked(f"a child process that reads {event.name}")
        elif event.name.startswith("/") and not places.is_noise(path := os.path.normpath(event.name)):
            self._path(event, path, emptied)

    def variable(self, name: str) -> None:
        if name and not _INCIDENTAL_VARIABLE.match(name):
            self.enter(probes.ENV, name)

    def untracked(self, what: str) -> None:
        if not self._share.accepted:
            take(self._watch, Observed(untracked=(what,)), self._loading)

    def examined(self, event: Event, path: str) -> None:
        """A path that was looked at during the record. Nothing says what the caller took from its status."""
        trace, book, name = self._trace, self._watch.own_book(), self.name_of(path)
        folder = os.path.dirname(path)
        if path in trace.opened or (probes.FILE, name) in book.findings.digests:
            return
        if (database := _SQLITE_SIDE_FILE.sub("", path)) in trace.opened:
            self.enter(DATABASE, self.name_of(database))
        elif os.path.realpath(path) in trace.opened:  # the library resolved the links itself
            self.enter(probes.FILE, name)
        elif path in book.outputs:
            if event.family:  # a script may have asked in order to decide whether to write
                self._existence(event, path)
        elif os.path.islink(path) and os.path.isdir(path):
            self.enter(probes.LINK, name)
        elif event.family and folder in os.get_exec_path():  # a shell looks for a program
            self.enter(PROGRAM, os.path.basename(path))
        elif _is_on_the_way(event, path) or (folder in trace.listed and trace.opened and not event.family):
            return  # as when a glob looks at every entry, and opens those that match
        elif event.kind == Kind.STATUS and os.path.isfile(path) and not _SYSTEM.match(path):
            self._checked(probes.STATUS, event, path)
        else:
            self._existence(event, path)

    def _existence(self, event: Event, path: str) -> None:
        self._checked(probes.EXISTS, event if event.kind == Kind.EXISTS or not event.stamp else None, path)

    def _path(self, event: Event, path: str, emptied: set[str]) -> None:
        kind, watch = event.kind, self._watch
        if watch.is_own(probes.FILE, path):
            return
        if kind == Kind.TEMPORARY:
            watch.temporary.add(path)
        elif (scheme := places.scheme_tried(path)) and not (kind == Kind.GLOB and is_pattern(scheme)):
            self.enter(probes.LINK, self.name_of(scheme))
        elif path.endswith(_DELETED):
            self._replaced(path.removesuffix(_DELETED))
        elif kind in (Kind.STATUS, Kind.EXISTS) or (kind == Kind.READ and event.stamp == stat.S_IFDIR):
            if kind == Kind.STATUS or path not in self._trace.examined:
                self._trace.examined[path] = event, self._share, self._loading
        elif (side_file := _SQLITE_SIDE_FILE.search(path)) and os.path.isfile(path[: side_file.start()]):
            self._database(event, path[: side_file.start()], side_file[1])
        elif kind in (Kind.CREATE, Kind.WRITE):
            watch.wrote(self.name_of(path), created=kind == Kind.CREATE)
        elif kind == Kind.MODIFY:
            if path not in watch.own_book().outputs:
                self._unstable(path)
        elif kind in _LISTINGS:
            self._trace.listed.add(path)
            self._checked(_LISTINGS[kind], event if kind == Kind.LIST else None, path)
        elif event.stamp == stat.S_IFIFO:
            self.untracked("a pipe")
        elif kind == Kind.READ or path not in emptied:  # HDF5 tries a file before it empties it
            self._trace.opened.add(path)
            self._checked(probes.FILE, event, path, may_be_kept=not event.family)

    def _database(self, event: Event, path: str, side_file: str) -> None:
        if self._watch.is_own(probes.FILE, path):
            return
        is_write = event.kind == Kind.MODIFY and side_file != "shm"
        is_commit_since = side_file == "shm" and event.kind == Kind.READ and self._has_changed(event)
        self.enter(DATABASE, self.name_of(path))
        if is_write or is_commit_since:
            self._unstable(path)

    def _replaced(self, path: str) -> None:
        if os.path.exists(path) and not self._watch.is_own(probes.FILE, path):
            why = f"{self.name_of(path)} has been replaced since this process opened it. Open it again"
            take(self._watch, Observed(unstorable=why), self._loading)

    def _checked(self, kind: str, event: Event | None, path: str, *, may_be_kept: bool = False) -> None:
        """The digest is taken after the read, so the stamp from before it must still hold."""
        name = self.name_of(path)
        was_absent = event is not None and not event.stamp
        is_new = (kind, name) not in self._book_digests()
        self.enter(kind, name, absent(kind, name) if was_absent and is_new else None, may_be_kept=may_be_kept)
        if event and is_new and not was_absent and self._has_changed(event):
            self._unstable(path)

    def _book_digests(self) -> dict[tuple[str, str], str]:
        is_shared = self._share.in_doubt or self._loading
        return (self._watch.shared if is_shared else self._watch.own_book()).findings.digests

    def _has_changed(self, event: Event) -> bool:
        return self._library.stamp(event.kind, event.name) != event.stamp

    def _unstable(self, path: str) -> None:
        if not self._watch.is_exempt(probes.FILE, path):  # its source checks it
            take(self._watch, Observed(unstable=self.name_of(path)), self._loading)

    def enter(
        self, kind: str, name: str, seen: SideInput | None = None, *, may_be_kept: bool = False
    ) -> None:
        watch = self._watch

        def remember(side: SideInput) -> list[holders.Site]:
            if kind not in (probes.FILE, DATABASE):
                return []
            keeping = [
                code
                for code, keeps in watch.holders.items()
                if keeps or (may_be_kept and reach.uses_a_caching_library(code))
            ]
            return holders.remember_unplaced(side, (kind, os.path.splitext(name)[1]), keeping)

        enter(watch, kind, name, self._loading, remember, seen, shared=self._share.in_doubt)

    def name_of(self, path: str) -> str:
        return path if self._watch.moved else places.portable(path)


def _is_on_the_way(event: Event, path: str) -> bool:
    """A folder above the working directory, which resolving any path passes, or a shell's $PWD."""
    is_above = (os.getcwd() + os.sep).startswith(path.rstrip(os.sep) + os.sep)
    return event.stamp == stat.S_IFDIR and (is_above or path == os.environ.get("PWD"))
