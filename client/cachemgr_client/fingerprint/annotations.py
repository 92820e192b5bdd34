"""Annotations, which from Python 3.14 are code that runs when they are first read, and may fail."""

import sys
from typing import Any


def annotations_of(owner: Any) -> dict[str, Any]:
    """A function's or a class's own. A name that is not defined is left as a forward reference."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    found = vars(owner).get("__annotations__") if isinstance(owner, type) else owner.__annotations__
    return found if type(found) is dict else {}
