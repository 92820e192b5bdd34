"""Environment variables. `os.environ` is hooked on its class, which covers every name that it goes by."""

import os
from types import FrameType
from typing import Any

from cachemgr_client.side_inputs import probes
from cachemgr_client.side_inputs.events import Handler
from cachemgr_client.side_inputs.hooks.wrapping import observe_calls
from cachemgr_client.side_inputs.recording import note
from cachemgr_client.side_inputs.threads import current


def hook() -> None:
    observe_calls(os._Environ, "__getitem__", _read)
    observe_calls(os._Environ, "__iter__", _listed)


def _read(caller: FrameType | None, environ: object, name: Any) -> None:
    note(probes.ENV, os.fsdecode(name), caller)


def _listed(caller: FrameType | None, environ: object) -> None:
    note(probes.ENV_NAMES, "os.environ", caller)


def _assigned(caller: FrameType | None, name: Any, *value: Any) -> None:
    for watch in current.watches():
        watch.assigned.add(os.fsdecode(name))


EVENTS: dict[str, Handler] = {"os.putenv": _assigned, "os.unsetenv": _assigned}
