"""Enters what was read in the books of every observer of this thread, and of each memo that is loading."""

import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from types import FrameType

from cachemgr.item import SideInput
from cachemgr_client.side_inputs import callers, credentials, holders, places, probes
from cachemgr_client.side_inputs.file_probes import WRITTEN
from cachemgr_client.side_inputs.findings import Loaded, Observed
from cachemgr_client.side_inputs.memos import results_of
from cachemgr_client.side_inputs.patterns import is_pattern
from cachemgr_client.side_inputs.threads import current, unobserved
from cachemgr_client.side_inputs.watch import Watch

_MAX_GLANCES = 64
_UNTRACKED_DEVICES = {
    "/dev/random": "unseeded random",
    "/dev/urandom": "unseeded random",
    "/dev/stdin": "a pipe",
}


def report(
    side_inputs: Iterable[SideInput],
    untracked: Iterable[str] = (),
    *,
    expires: float | None = None,
    unstorable: str | None = None,
) -> None:
    """Tell the enclosing observers, if any, what a nested call's result depends on."""
    if current.watches():
        with unobserved():
            share(Observed(tuple(side_inputs), tuple(untracked), None, expires, unstorable), sys._getframe())


def share(found: Observed, caller: FrameType | None) -> None:
    stack = holders.Stack(caller)
    for watch in current.watches()[::-1]:
        take(watch, found, loading_in(watch, caller), stack)
        if watch.accepts:
            found = replace(found, untracked=())
        # The marks of `forget` pile up in a recursion. Each call passes its own on when it ends.
        if found.side_inputs and watch.thread == threading.get_ident():
            found = replace(
                found, side_inputs=tuple(s for s in found.side_inputs if s.kind != probes.FORGOTTEN)
            )


def take(watch: Watch, found: Observed, loading: list[Loaded], stack: holders.Stack | None = None) -> None:
    """Enter what was seen elsewhere."""
    remember = partial((stack or holders.Stack(None)).remember, watch.holders)
    for what in found.untracked:
        _announce(watch, what)
    for side in found.side_inputs:
        if side.kind == WRITTEN:
            watch.wrote(side.name, created=side.name.endswith(os.sep) or os.path.isfile(side.name))
        else:
            enter(watch, side.kind, side.name, loading, remember, side)
    rest = replace(found, side_inputs=())
    if rest != Observed():
        watch.shared.findings.untracked.update(found.untracked)
        for findings in (watch.own_book().findings, *(loaded.findings for loaded in loading)):
            findings.merge(rest)


def _announce(watch: Watch, what: str) -> None:
    if what not in watch.announced:
        try:
            if watch.on_untracked:
                watch.on_untracked(what)
        except BaseException as error:
            current.refusal = error
            # The user's code may catch it and go on, and its fallback must not be stored as the answer.
            watch.shared.findings.untracked.add(what)
            raise
        watch.announced.add(what)  # only now: a client that tries again must be refused again


def is_quiet(caller: FrameType | None) -> bool:
    return callers.is_quiet(caller, [watch.entry for watch in current.watches() if watch.entry])


def note_untracked(what: str, caller: FrameType | None) -> None:
    if not is_quiet(caller):
        share(Observed(untracked=(what,)), caller)


def note_written(path: str, caller: FrameType | None, *, created: bool) -> None:
    if places.scheme_tried(path):
        return note_path(probes.LINK, path, caller)
    absolute = os.path.abspath(path)
    is_output = not places.is_noise(absolute) and not (is_quiet(caller) and not callers.is_arranging(caller))
    for watch in current.watches():
        if is_output:
            watch.wrote(path, created=created)
        elif created:
            watch.own_book().created.add(absolute)


def note_path(kind: str, path: str, caller: FrameType | None) -> None:
    if (scheme := places.scheme_tried(path)) and not (kind == probes.GLOB and is_pattern(scheme)):
        kind, path = probes.LINK, scheme
    if _is_known(kind, path):
        return
    absolute = os.path.abspath(path)
    if kind == probes.FILE and absolute in _UNTRACKED_DEVICES:
        note_untracked(_UNTRACKED_DEVICES[absolute], caller)
    elif not places.is_noise(absolute):
        moved = any(watch.moved for watch in current.watches())
        note(kind, absolute if moved else path, caller)


def note(kind: str, name: str, caller: FrameType | None) -> None:
    if _is_known(kind, name) or is_quiet(caller):
        return
    if read := credentials.as_clients_read(kind, name, caller):
        _enter_everywhere(*read, caller)


def note_import(path: str, importer: FrameType) -> None:
    _enter_everywhere(probes.FILE, path, importer)


def _enter_everywhere(kind: str, name: str, caller: FrameType | None) -> None:
    watches = current.watches()
    if kind == probes.FILE and _is_stream(name) and not all(watch.is_own(kind, name) for watch in watches):
        share(Observed(untracked=("a pipe",)), caller)
        return
    stack = holders.Stack(caller)
    # Each looks for itself: an outer observer's digest may be older than what is being read now.
    for watch in watches:
        if kind == probes.EXISTS:
            _note_glance(watch, name, caller)
        enter(watch, kind, name, loading_in(watch, caller), partial(stack.remember, watch.holders))


def _note_glance(watch: Watch, path: str, caller: FrameType | None) -> None:
    book = watch.own_book()
    if not callers.is_a_packages(caller):
        book.glances.discard(path)
    elif (probes.EXISTS, path) not in book.findings.digests and len(book.glances) < _MAX_GLANCES:
        book.glances.add(path)


def enter(
    watch: Watch,
    kind: str,
    name: str,
    loading: list[Loaded],
    remember: Callable[[SideInput], list[holders.Site]],
    seen: SideInput | None = None,
    *,
    shared: bool = False,
) -> None:
    """Enter one read. It is the present record's own, unless it is a variable or may stay in memory."""
    if watch.is_own(kind, name):
        return
    shared = shared or bool(loading) or (kind not in probes.PATH_KINDS and kind != probes.FORGOTTEN)
    book = watch.shared if shared else watch.own_book()
    is_exempt = book is watch.shared and watch.is_exempt(kind, name)
    if is_exempt and not loading:
        return
    is_new = (kind, name) not in book.findings.digests
    side = seen or book.look(kind, name)
    # A path that is exempt for this task is not so for the next one that uses the memo.
    for loaded in loading:
        loaded.findings.add([side])
    if not is_exempt:
        book.findings.add([side])
    if not loading:
        for site in remember(side):
            if book is watch.record:
                site.repeats = site.repeats or (is_new and site in book.sites)
                book.sites.add(site)


def _is_known(kind: str, name: str) -> bool:
    """The short way out for a read that is repeated with every record."""
    return all(watch.knows(kind, name) for watch in current.watches())


def _is_stream(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


def loading_in(watch: Watch, caller: FrameType | None) -> list[Loaded]:
    """The memos that will hold what is read: their function, or a method of their result, is running."""
    if not watch.loaded or watch.thread != threading.get_ident():  # the loader is then on another stack
        return watch.loaded
    running, receivers = set(), set()
    for frame in callers.outward(caller):
        code = frame.f_code
        running.add(id(code))
        if code.co_argcount and code.co_varnames[0] == "self":
            receivers.add(id(frame.f_locals.get("self", frame)))
    return [
        loaded
        for function, loaded in zip(watch.memos, watch.loaded, strict=True)
        if loaded.code is None or id(loaded.code) in running or not receivers.isdisjoint(results_of(function))
    ]
