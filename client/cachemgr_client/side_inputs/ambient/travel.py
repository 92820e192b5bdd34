"""The script's options, for a worker that is not its fork and would otherwise use the defaults."""

import importlib
import os
import pickle
import sys
from contextlib import suppress

from cachemgr_client.side_inputs.ambient import settings
from cachemgr_client.side_inputs.ambient.generators import SHARED

_adopted: set[str] = set()
"""A worker may outlive a run, and the next run may want the default again."""


class LibraryState:
    def __init__(self) -> None:
        registered = getattr(sys.modules.get("pandas._config.config"), "_registered_options", ())
        names = [*settings.writable(), *(settings.PANDAS_OPTION + option for option in registered)]
        self._values: dict[str, bytes] = {}
        for name in names:
            # What cannot travel shows as a side input that differs, as does what a worker's library refuses.
            with suppress(Exception):
                if (setting := settings.setting(name)).write and (value := setting.read()) is not None:
                    import cloudpickle

                    self._values[name] = cloudpickle.dumps(value)
        state = SHARED["numpy.random"].state()
        self._numpy_is_seeded = bool(state and state.seeded)

    def adopt(self) -> None:
        for name in sorted(_adopted | self._values.keys()):
            with suppress(Exception):
                value = pickle.loads(self._values[name]) if name in self._values else None
                settings.setting(name).write(value)  # type: ignore[misc]
        _adopted.clear()
        _adopted.update(self._values)
        if self._numpy_is_seeded:
            # So that a step which draws here is found out, and runs again in the script's process.
            importlib.import_module("numpy.random").seed(list(os.urandom(16)))
