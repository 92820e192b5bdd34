"""Run Python jobs over files, and pay only for what changed.

import cachemgr_client as cm

words = cm.read_text("books/*.txt").flat_map(str.split).count_by_value()
print(words.top(10, key=lambda pair: pair[1]).collect())
print(cm.last_report())
"""

import gc
import importlib
from typing import TYPE_CHECKING, Any

# It notes the files that libraries load from now on, which a step may later use without opening them.
from cachemgr_client import early_reads  # noqa: F401

if TYPE_CHECKING:
    from cachemgr.description import Description as Description
    from cachemgr.description import Operation as Operation
    from cachemgr.errors import CacheError as CacheError
    from cachemgr.errors import CacheWarning as CacheWarning
    from cachemgr.errors import InputError as InputError
    from cachemgr_client.api.cached import cached as cached
    from cachemgr_client.api.connection import connect as connect
    from cachemgr_client.api.dataset import Dataset as Dataset
    from cachemgr_client.api.dataset import plan as plan
    from cachemgr_client.api.dataset import run as run
    from cachemgr_client.api.readers import *  # noqa: F403
    from cachemgr_client.api.wrap import wrap as wrap
    from cachemgr_client.declared import op as op
    from cachemgr_client.latest import last_report as last_report
    from cachemgr_client.report import Plan as Plan
    from cachemgr_client.report import Report as Report
    from cachemgr_client.settings import configure as configure

# Names are imported on first use, so that the command line and a lone `cached` do not load the runner.
_MODULES = {
    "cachemgr.description": ("Description", "Operation"),
    "cachemgr.errors": ("CacheError", "CacheWarning", "InputError"),
    "cachemgr_client.api.cached": ("cached",),
    "cachemgr_client.api.wrap": ("wrap",),
    "cachemgr_client.api.connection": ("connect",),
    "cachemgr_client.api.dataset": ("Dataset", "plan", "run"),
    "cachemgr_client.declared": ("op",),
    "cachemgr_client.latest": ("last_report",),
    "cachemgr_client.report": ("Plan", "Report"),
    "cachemgr_client.settings": ("configure",),
}
_READERS, _READER_PREFIXES = "cachemgr_client.api.readers", ("read_", "from_")


def _imported(module: str) -> Any:
    """An import makes many objects and no garbage, so collecting meanwhile only slows an unchanged run."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        if collecting:
            gc.enable()


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return __dir__()
        module = next((module for module, names in _MODULES.items() if name in names), None)
        if name.startswith(_READER_PREFIXES) and name in _imported(_READERS).__all__:
            module = _READERS
        if module is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_imported(module), name)
        return value

    def __dir__() -> list[str]:
        return sorted(
            [*(name for names in _MODULES.values() for name in names), *_imported(_READERS).__all__]
        )
