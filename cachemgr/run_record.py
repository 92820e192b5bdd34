"""What history keeps of one run."""

import re
from dataclasses import field, is_dataclass, replace
from typing import Any

from cachemgr.quick_classes import quick_dataclass

MAX_RUNS = 500_000
LAST_DATE = 2e11
"""In seconds since 1970. A later time was meant as milliseconds."""
# A password is often pasted unescaped, slashes and all. Digits after the colon are a port instead.
_USERINFO = r"(?<=://)(?:[^\s/:?\[]*:(?!:|\d+[/?])\S{0,4096}|[^\s/?]*)@"
_QUERY = r"\?\S*[^\s,:]"


@quick_dataclass(frozen=True)
class Reason:
    """Why work was, or would be, done."""

    kind: str
    operation: str
    detail: str
    splits: int = 0

    def __str__(self) -> str:
        # A job may have several lambdas, which only their operations tell apart.
        which = f"{self.operation}'s " if self.detail.startswith("<lambda>") else ""
        return f"{self.kind}: {which}{self.detail}"


@quick_dataclass(frozen=True)
class StepRecord:
    """What one step of a job did."""

    name: str
    computed: int = 0
    """Records that it was run on. For a reader, records that it read."""
    reused: int = 0
    """Records that it was spared."""
    seconds: float = 0.0
    kind: str = ""
    """Its operator, such as `read_csv` or `map`."""
    inputs: tuple[int, ...] = ()
    """The positions in `RunRecord.steps` of the steps that feed it, which all come earlier."""
    failed: int = 0
    """Records that `on_error="skip"` left out."""


@quick_dataclass(frozen=True)
class RunError:
    """What ended a failed run."""

    type: str
    step: str = ""
    place: str = ""
    """Such as `logs/a.log, line 8899`."""
    message: str = ""
    """It may quote a record or a secret, so only the history of the host that ran the job has it."""


@quick_dataclass(frozen=True)
class FileOutcomes:
    path: str
    outcomes: tuple[tuple[str, int], ...]
    """Its splits in order, as in `RunRecord.outcomes`, with `unfinished` for those never served."""


@quick_dataclass(frozen=True)
class RunRecord:
    id: str
    job: str
    started: float
    seconds: float
    status: str = "succeeded"
    """Or `failed`, or `killed`."""
    kind: str = "dataset"
    """Or `calls` (a process's calls of one `wrap` or `cached`, a call to a split), or `imported`."""
    writer: str = ""
    workers: int | None = None
    input_bytes: int | None = None
    splits_exact: int = 0
    splits_subset: int = 0
    splits_computed: int = 0
    outcomes: tuple[tuple[str, int], ...] = ()
    """The splits in input order, as runs of (`exact`, `subset` or `computed`; how many)."""
    reasons: tuple[Reason, ...] = ()
    advice: tuple[str, ...] = ()
    skipped_records: int = 0
    phases: dict[str, float] = field(default_factory=dict)
    """Wall seconds of `start-up`, `scan`, `load`, `map`, `reduce` and `write`, where they occurred."""
    predicted_seconds: float | None = None
    low: float | None = None
    high: float | None = None
    basis: str = ""
    """What the prediction rested on: `sample`, `history`, `stored result`, or nothing."""
    compute_seconds: float = 0.0
    """Worker time spent reading the input and in operations."""
    avoided_seconds: float = 0.0
    """Compute time that the reused items had cost."""
    overhead_seconds: float = 0.0
    """What the cache cost: scans, lookups, loads and writes."""
    avoided_by_operation: dict[str, float] = field(default_factory=dict)
    evicted_seconds: float = 0.0
    """Compute time spent again on items that had been evicted."""
    steps: tuple[StepRecord, ...] = ()
    files: tuple[FileOutcomes, ...] = ()
    """At most 200, in input order. Of more, those with work to do are listed."""
    error: RunError | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """JSON-compatible data of the writer's own: names and digests, never values."""

    @property
    def saved_seconds(self) -> float:
        return self.avoided_seconds - self.overhead_seconds

    @property
    def reuse(self) -> tuple[int, int, int]:
        """The exact, subset and computed splits that count in hit rates.

        A job that stopped has none: its hits come first, so it would pass for one that reused everything.
        """
        if self.status != "succeeded" and self.kind != "calls":
            return 0, 0, 0
        return self.splits_exact, self.splits_subset, self.splits_computed

    def shareable(self) -> "RunRecord":
        """Without what must stay on the host that ran the job."""
        run: RunRecord = _without_credentials(self)
        return replace(run, error=replace(run.error, message="")) if run.error else run


def _without_credentials(value: Any) -> Any:
    """Any text may name an input by its URL, whose user, password and query give access to it."""
    if isinstance(value, str):
        if "://" not in value:
            return value
        before, mark, after = re.sub(_USERINFO, "", value).partition("://")
        return before + mark + re.sub(_QUERY, "", after)
    if isinstance(value, dict):
        return {_without_credentials(key): _without_credentials(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_without_credentials, value))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: _without_credentials(each) for name, each in vars(value).items()})
    return value
