"""What each kind of step does to records. The table in `graph/kinds.py` names the class for each."""

import importlib
from typing import Any

from cachemgr_client.graph.step import Step


def operator_class(step: Step) -> Any:
    module, _, name = step.kind.operator.partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
