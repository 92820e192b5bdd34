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
    from cachemgr.description import Description, Operation
    from cachemgr.errors import CacheError, CacheWarning, InputError
    from cachemgr_client.api.cached import cached
    from cachemgr_client.api.connection import connect
    from cachemgr_client.api.dataset import Dataset, plan, run
    from cachemgr_client.api.readers import (
        from_frame,
        from_items,
        read_csv,
        read_files,
        read_json,
        read_jsonl,
        read_parquet,
        read_text,
    )
    from cachemgr_client.api.wrap import wrap
    from cachemgr_client.declared import op
    from cachemgr_client.latest import last_report
    from cachemgr_client.report import Plan, Report
    from cachemgr_client.settings import configure

__all__ = [
    "CacheError",
    "CacheWarning",
    "Dataset",
    "Description",
    "InputError",
    "Operation",
    "Plan",
    "Report",
    "cached",
    "configure",
    "connect",
    "from_frame",
    "from_items",
    "last_report",
    "op",
    "plan",
    "read_csv",
    "read_files",
    "read_json",
    "read_jsonl",
    "read_parquet",
    "read_text",
    "run",
    "wrap",
]

# Names are imported on first use, so that the command line and a lone `cached` do not load the runner.
_MODULES = {
    "cachemgr.description": ("Description", "Operation"),
    "cachemgr.errors": ("CacheError", "CacheWarning", "InputError"),
    "cachemgr_client.api.cached": ("cached",),
    "cachemgr_client.api.wrap": ("wrap",),
    "cachemgr_client.api.connection": ("connect",),
    "cachemgr_client.api.dataset": ("Dataset", "plan", "run"),
    "cachemgr_client.api.readers": (
        "from_frame",
        "from_items",
        "read_csv",
        "read_files",
        "read_json",
        "read_jsonl",
        "read_parquet",
        "read_text",
    ),
    "cachemgr_client.declared": ("op",),
    "cachemgr_client.latest": ("last_report",),
    "cachemgr_client.report": ("Plan", "Report"),
    "cachemgr_client.settings": ("configure",),
}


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
        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(_imported(module), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
