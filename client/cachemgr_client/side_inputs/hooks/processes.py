"""Child processes, and work handed to those that were started earlier."""

import os
from itertools import islice
from types import FrameType
from typing import Any

from cachemgr_client.side_inputs.callers import outward, package_of
from cachemgr_client.side_inputs.events import Handler
from cachemgr_client.side_inputs.hooks.wrapping import hook_imported, observe_calls, once_imported
from cachemgr_client.side_inputs.native.children import child_process
from cachemgr_client.side_inputs.native.traces import Command
from cachemgr_client.side_inputs.native.tracing import expect_child
from cachemgr_client.side_inputs.recording import is_quiet, note_untracked

_HANDING_OVER = {
    "multiprocessing.process": ("BaseProcess", "start"),  # a spawn raises no event
    "multiprocessing.connection": ("_ConnectionBase", "send", "send_bytes", "recv", "recv_bytes"),
    "multiprocessing.queues": ("Queue", "put", "get"),
    "multiprocessing.pool": ("Pool", "apply_async", "_map_async", "imap", "imap_unordered"),
    "concurrent.futures.process": ("ProcessPoolExecutor", "submit"),
    "loky.process_executor": ("ProcessPoolExecutor", "submit"),
    "joblib.externals.loky.process_executor": ("ProcessPoolExecutor", "submit"),
}


def hook() -> None:
    for module, (owner, *names) in _HANDING_OVER.items():
        once_imported(module, _hook_for(owner, names))


def _hook_for(owner: str, names: list[str]) -> Handler:
    def hook_methods(module: Any) -> None:
        for name in names:
            observe_calls(getattr(module, owner), name, _handed_over)

    return hook_methods


def _handed_over(caller: FrameType | None, receiver: object, /, *_: Any, **__: Any) -> None:
    is_of_threads = any(cls.__name__ == "ThreadPool" for cls in type(receiver).__mro__)
    if not (is_of_threads or (type(receiver).__name__.endswith("Connection") and _is_a_pools_own(caller))):
        note_untracked("a child process (multiprocessing)", caller)


def _is_a_pools_own(caller: FrameType | None) -> bool:
    """Even a pool of threads wakes itself through a pipe. One of processes is seen when it gets work."""
    modules = (frame.f_globals.get("__name__") for frame in islice(outward(caller), 2))
    return "multiprocessing.pool" in modules


def _started(caller: FrameType | None, program: Any, arguments: Any = (), *_: Any) -> None:
    words = arguments if isinstance(arguments, list | tuple) else [arguments]
    text = " ".join(map(os.fsdecode, words))
    name = os.path.basename(os.fsdecode(program or text.partition(" ")[0]))
    if not expect_child(Command(name, text, is_quiet(caller))):
        note_untracked(child_process(name), caller)


def _spawned(caller: FrameType | None, *args: Any) -> None:
    if caller is None or package_of(caller) != "subprocess":  # which has announced it already
        _started(caller, *args)


def imported(caller: FrameType | None, module: str) -> None:
    """For an operation that has only just imported `multiprocessing`, whose first start imports these."""
    if module.startswith("multiprocessing.popen_"):
        hook_imported()
        _handed_over(caller, None)


def _forked(caller: FrameType | None) -> None:
    note_untracked("a child process (a fork)", caller)


EVENTS: dict[str, Handler] = {
    "subprocess.Popen": _started,
    "os.startfile": lambda caller, path, *_: _started(caller, path),
    "os.system": lambda caller, command: _started(caller, None, command),
    "os.posix_spawn": _spawned,
    "os.spawn": lambda caller, mode, *args: _started(caller, *args),
    "os.fork": _forked,
    "os.forkpty": _forked,
    "builtins.input": lambda caller, prompt: note_untracked("a pipe", caller),
}
