"""The records that `on_error="skip"` left out, as a report lists them."""

from collections.abc import Callable
from functools import cache
from typing import Any

from cachemgr_client.data.places import located
from cachemgr_client.data.provenance import MOST_FAILURES, Provenance
from cachemgr_client.planning.resolve import Planner


def failures_in(planner: Planner, provenance: Provenance) -> Callable[[], list[tuple[str, str, str]]]:
    """Each one's step, place and error. Finding a line is slow, so it is done when somebody asks."""
    skipped = provenance.skipped[:MOST_FAILURES]
    wanted, steps = {each.split for each in skipped}, planner.job.steps
    splits: dict[str, tuple[Any, Any]] = {
        split.origin: (reader.source, split)
        for reader, files in (reversed(planner.plan.scanned.items()) if skipped else ())
        for _, own in reversed(files)
        for split in own
        if split.origin in wanted
    }
    labels = [steps[each.step].label for each in skipped]

    @cache
    def failures() -> list[tuple[str, str, str]]:
        places = [
            located(*splits[each.split], each.place) if each.split in splits else "" for each in skipped
        ]
        return list(zip(labels, places, (each.error for each in skipped), strict=True))

    return failures
