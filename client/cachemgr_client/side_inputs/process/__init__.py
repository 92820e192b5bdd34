"""The clock, chance and the state of the process, as a step depends on them.

`scan_code` reads a step once. A `ProcessWatch` around each stretch of its code adds what shows as it runs.
"""

from cachemgr_client.side_inputs.ambient import is_variation
from cachemgr_client.side_inputs.process.effects import apply_effects
from cachemgr_client.side_inputs.process.notes import pass_outward
from cachemgr_client.side_inputs.process.watch import ProcessUse, ProcessWatch
from cachemgr_client.side_inputs.scan import CodeFacts, may_rest_on_unobserved, scan_code

__all__ = [
    "CodeFacts",
    "ProcessUse",
    "ProcessWatch",
    "apply_effects",
    "is_variation",
    "may_rest_on_unobserved",
    "pass_outward",
    "scan_code",
]
