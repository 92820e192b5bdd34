"""Libraries that only some calls need."""

import importlib
import importlib.util
from typing import Any

from cachemgr.errors import InputError

_REQUIREMENTS = {"pyarrow": "'cachemgr[tables]'"}


def require(library: str, call: str, *, load: bool = True) -> Any:
    """The library, or an error that says how to install it. An unchanged run need not `load` it."""
    try:
        if found := importlib.import_module(library) if load else importlib.util.find_spec(library):
            return found
    except ImportError:
        pass
    raise InputError(f"{call} needs {library}. Run: pip install {_REQUIREMENTS.get(library, library)}")
