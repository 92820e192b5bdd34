"""Native libraries that an operation loads: from then on, the C library must be watching."""

import os
import threading
from types import FrameType
from typing import Any

from cachemgr_client.side_inputs import probes
from cachemgr_client.side_inputs.events import Handler
from cachemgr_client.side_inputs.hooks import processes
from cachemgr_client.side_inputs.native.library import may_read
from cachemgr_client.side_inputs.native.routing import router
from cachemgr_client.side_inputs.recording import note_path


def hook() -> None:
    # Once a thread has ended, its events would pass for those of a library's own thread.
    forget = threading.Thread._delete  # type: ignore[attr-defined]

    def route_and_forget(self: threading.Thread) -> None:
        router.route()
        forget(self)

    threading.Thread._delete = route_and_forget  # type: ignore[attr-defined]


def _imported(caller: FrameType | None, name: str, extension: str | None, *_: Any) -> None:
    processes.imported(caller, name)
    if extension and may_read(extension):
        router.start()


def _loaded(caller: FrameType | None, path: Any) -> None:
    name = os.fsdecode(path)
    router.start()
    if os.sep in name:
        note_path(probes.FILE, name, caller)


EVENTS: dict[str, Handler] = {"import": _imported, "ctypes.dlopen": _loaded}
