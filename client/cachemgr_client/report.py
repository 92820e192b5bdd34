"""What a run did, and what one would do."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from cachemgr.run_record import Reason, RunError, RunRecord, StepRecord
from cachemgr_client.printable import printable
from cachemgr_estimator.units import format_duration


@dataclass(frozen=True)
class Failure:
    """A record that `on_error="skip"` left out."""

    step: str
    place: str
    error: str


@dataclass(frozen=True, repr=False)
class _Summary:
    job: str
    steps: list[StepRecord]
    """Each has a `name`, the records `computed` and `reused`, and its `seconds`."""
    splits_exact: int
    """Served whole."""
    splits_subset: int
    """Finished from a subset match."""
    splits_computed: int
    """Read from the input."""
    input_bytes: int
    reasons: list[Reason]
    advice: list[str]
    predicted_seconds: float | None
    phases: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `--json` prints it."""
        steps = [vars(step) | {"inputs": list(step.inputs)} for step in self.steps]
        return asdict(self) | {"steps": steps}

    def __repr__(self) -> str:
        lines = [self._headline(), *self._step_lines(), *self._details(), *map(_reason_line, self.reasons)]
        return "\n".join(map(printable, [*lines, *(f"  note: {each}" for each in self.advice)]))

    def _headline(self) -> str:
        raise NotImplementedError

    def _details(self) -> list[str]:
        raise NotImplementedError

    def _computed(self, step: StepRecord) -> str:
        return "computed"

    def _step_lines(self) -> list[str]:
        steps = [step for step in self.steps if step.computed or step.reused or step.kind != "union"]
        if not any(step.computed or step.reused for step in steps):
            # Such as a run that the first release recorded, or one served by its items.
            reused, count = self.splits_exact + self.splits_subset, self.splits_computed
            return [f"  {reused} of {_splits(reused + count)} reused"] if reused + count else []
        rows = [(step.name, f"{step.computed:,}", f"{step.reused:,}") for step in steps]
        name, done, reused = (max(map(len, column)) for column in zip(*rows, strict=True))
        word = max(len(self._computed(step)) for step in steps)
        return [
            f"  {row[0]:<{name}}  {row[1]:>{done}} {self._computed(step):<{word}}  {row[2]:>{reused}} reused"
            + (f"  {step.failed:,} skipped" if step.failed else "")
            for row, step in zip(rows, steps, strict=True)
        ]


@dataclass(frozen=True, repr=False)
class Report(_Summary):
    id: str
    status: str
    seconds: float
    saved_seconds: float
    """Compute time avoided, less the cache's own cost. It may be negative."""
    skipped_records: int
    """Bad lines that a reader's `on_error="skip"` left out."""
    failed_records: int
    """Records that a step's `on_error="skip"` left out."""
    failures: list[Failure]
    """The first 100 of those. History does not keep them."""
    error: RunError | None
    """Of a failed run: the exception's `type`, the `step` and the `place`."""

    @classmethod
    def of(cls, record: RunRecord, failures: Sequence[tuple[str, str, str]] = ()) -> "Report":
        shared: dict[str, Any] = {field.name: getattr(record, field.name, None) for field in fields(cls)}
        adapted: dict[str, Any] = {
            name: list(getattr(record, name)) for name in ("steps", "reasons", "advice")
        }
        adapted["input_bytes"] = record.input_bytes or 0
        adapted["failed_records"] = sum(step.failed for step in record.steps if step.inputs)
        adapted["failures"] = [Failure(*each) for each in failures]
        return cls(**shared | adapted)

    def _headline(self) -> str:
        time = format_duration(self.seconds)
        if self.predicted_seconds is not None:
            time += f" (predicted {format_duration(self.predicted_seconds)})"
        verb = "saved" if self.saved_seconds >= 0 else "the cache cost"
        parts = [f"{self.job}: {time}", f"{verb} {format_duration(abs(self.saved_seconds))}"]
        if self.skipped_records:
            parts.append(
                f"{self.skipped_records} bad {'line' if self.skipped_records == 1 else 'lines'} skipped"
            )
        return "; ".join(parts if self.status == "succeeded" else [*parts, self.status])

    def _details(self) -> list[str]:
        lines = [f"  skipped: {_at(each.step, each.place)}: {each.error}" for each in self.failures[:3]]
        if error := self.error:
            where = f" in {_at(error.step, error.place)}" if error.step else ""
            lines.append(
                f"  error: {error.type}{where}" + (f": {error.message[:200]}" if error.message else "")
            )
        return lines


@dataclass(frozen=True, repr=False)
class Plan(_Summary):
    """In its `steps`, `computed` is at most, unless the step is `estimated`."""

    estimated: list[str]
    """The steps after one that may give any number of records, such as a `flat_map` with work to do."""
    uncached_seconds: float | None
    """The same run with an empty cache."""
    low: float | None
    high: float | None
    """With `low`, an 80% interval."""
    basis: str
    """What the figures rest on."""

    def _headline(self) -> str:
        if self.predicted_seconds is None or self.low is None or self.high is None:
            return f"{self.job}: no time predicted: {self.basis}"
        interval = f"{format_duration(self.low)} to {format_duration(self.high)}"
        uncached = (
            "" if self.uncached_seconds is None else f"; {format_duration(self.uncached_seconds)} uncached"
        )
        return f"{self.job}: about {format_duration(self.predicted_seconds)} ({interval}){uncached}"

    def _computed(self, step: StepRecord) -> str:
        return "computed, at a guess" if step.name in self.estimated else "computed at most"

    def _details(self) -> list[str]:
        phases = ", ".join(f"{name} {format_duration(time)}" for name, time in self.phases.items() if time)
        return [f"  phases: {phases}", f"  basis: {self.basis}"] if phases else []


def _at(step: str, place: str) -> str:
    return f"{step}, {'' if place.startswith('at ') else 'at '}{place}" if place else step


def _splits(count: int) -> str:
    return f"{count} split" if count == 1 else f"{count} splits"


def _reason_line(reason: Reason) -> str:
    return f"  {reason}" + (f" ({_splits(reason.splits)})" if reason.splits else "")
