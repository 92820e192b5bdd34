"""What the last run of a job looked like, in names and digests, so that the next can say what changed."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from cachemgr.run_record import Reason
from cachemgr_client.fingerprint import differences
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.step import Step
from cachemgr_client.storage.hints import Name
from cachemgr_client.storage.notes import MALFORMED
from cachemgr_client.storage.session import Session
from cachemgr_estimator.decisions import EDITED_CHANCE

Outline = list[dict[str, Any]]
_RUNS_ASKED_FOR = 30


class Baseline:
    def __init__(
        self,
        job: Job,
        session: Session,
        names: Sequence[Name],
        site: list[Any] | None = None,
        forerunners: Sequence[Name] = (),
    ) -> None:
        """`names` are those under which the job's last run is remembered, the most exact first.

        `forerunners` are those of jobs that it may have grown out of.
        """
        self._job = job
        self._session = session
        self._site = site
        names = [(*names[0], tuple(site[1])), *names] if site else names
        # A peek leaves most of the work undone, so the full run must still be set against the last full one.
        peeks = any(stage.inner and stage.step and stage.step.kind.hidden for stage in job.outputs)
        self._names = [("peek" if peeks else "baseline", *name) for name in names]
        self._sought = [[("baseline", *name) for name in (*names, *forerunners)], *[self._names] * peeks]

    @cached_property
    def before(self) -> dict[str, Any] | None:
        found = filter(None, map(self._recall, self._sought))
        return max(found, key=lambda each: each.get("time", 0.0), default=None)

    def _recall(self, names: list[Name]) -> dict[str, Any] | None:
        found = (self._session.hints.recall([name])[0] for name in names)
        return next((each for each in found if each and not self._is_anothers(each.get("site"))), None)

    def _is_anothers(self, site: list[Any] | None) -> bool:
        """In a script that has not been edited, an action on another line is another job."""
        return bool(site and self._site and site[0] == self._site[0] and site[1][0] != self._site[1][0])

    def ask_server(self) -> None:
        """With no history on this host, as in CI, the team's last run of the job will do."""
        server = self._session.tiers.server
        if self.before or server is None:
            return
        runs = server.reading(lambda cache: cache.runs(job=self._job.name, limit=_RUNS_ASKED_FOR), None)
        for run in runs or ():
            try:
                shared = dict(run.details["baseline"])
                list(code_changes(shared["outline"], self._job))
            except MALFORMED:
                continue
            self.before = shared | {"edited": None, "root": str(shared.get("root")), "files": None}
            vars(self).pop("changes", None)
            return

    @cached_property
    def changes(self) -> list[tuple[Step, Reason]]:
        return list(code_changes(self.before["outline"], self._job)) if self.before else []

    @property
    def edited(self) -> int | None:
        """The id of the step that was edited last."""
        return self.changes[0][0].id if self.changes else (self.before or {}).get("edited")

    def chances(self) -> dict[int, float]:
        steps = [step for step in self._job.steps if step.id == self.edited]
        return {before.id: EDITED_CHANCE for step in steps for before in step.inputs}

    def is_current(self, root: str) -> bool:
        before = self.before
        return bool(
            before
            and before.get("root", root) == root
            and not self.changes
            and before.get("site") == self._site
        )

    def remember(self, **inputs: Any) -> None:
        baseline = {"outline": outline(self._job), "edited": self.edited, "site": self._site, **inputs}
        baseline["time"] = self._session.clock.now()
        self._session.hints.remember(dict.fromkeys(self._names, baseline))

    def edits_under_a_version(self) -> Iterator[str]:
        """A version stands in for code, so an edit under it changes no key. The author may have forgotten."""
        for step in self._job.steps:
            if step.fingerprint and (code := step.fingerprint.unversioned):
                name = ("versioned", step.fingerprint.digest, sys.implementation.cache_tag)
                if (first := self._session.hints.recall([name])[0]) is None:
                    self._session.hints.remember({name: code})
                elif first != code:
                    yield (
                        f"the code of {step.label} differs from that which first ran under its version, whose"
                        " results are still reused. Raise the version to compute them again"
                    )


def action_site() -> list[Any] | None:
    """The main script's stamp, and its lines that lead to this action. None where a library has called it."""
    script, frame, lines = getattr(sys.modules.get("__main__"), "__file__", None), sys._getframe(), []
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("cachemgr_client", "contextlib", "functools")
    ):
        frame = frame.f_back
    if script is None or frame.f_code.co_filename != script:
        return None
    current: Any = frame
    while current:
        lines += [current.f_lineno] if current.f_code.co_filename == script else []
        current = current.f_back
    try:
        status = os.stat(script)
    except OSError:
        return None
    return [f"{script}:{status.st_mtime_ns}:{status.st_size}", lines]


def outline(job: Job) -> Outline:
    return [
        {
            "kind": step.kind.name,
            "label": step.label,
            "meets": len(step.inputs) > 1,
            "digest": step.operation.fingerprint,
            "parameters": {name: repr(value) for name, value in _parameters(step).items()},
            "parts": step.fingerprint.parts if step.fingerprint else {},
        }
        for step in job.shown
    ]


def _parameters(step: Step) -> dict[str, Any]:
    """A join's fields belong to the hidden steps of its sides."""
    sides = {
        f"the {s.parameters['side']} key": s.parameters["on"] for s in step.inputs if "side" in s.parameters
    }
    return step.parameters | sides


def code_changes(before: Outline, job: Job) -> Iterator[tuple[Step, Reason]]:
    """Each change, with the first step that it invalidates."""
    digests, steps = [old["digest"] for old in before], job.shown
    for at, (step, new) in enumerate(zip(steps, outline(job), strict=True)):
        old = before[at] if at < len(before) else None
        if old and all(old[name] == new[name] for name in ("kind", "digest", "parameters")):
            continue
        moved = len(before) != len(steps) and (
            old is None or old["label"] != step.label or new["digest"] in digests
        )
        if old is None or old["kind"] != new["kind"] or moved:
            step, detail = _reshaped(before, steps, at)
            yield step, Reason("code-changed", step.label, detail)
            return
        found = [*_parameter_changes(old, new), *differences(old["parts"], new["parts"])]
        for kind, detail in found or [("code-changed", step.label)]:
            yield step, Reason(kind, step.label, detail)
    if len(before) > len(steps):
        yield steps[-1], Reason("code-changed", steps[-1].label, _removal(before[len(steps) :], 0))


def _reshaped(before: Outline, steps: list[Step], at: int) -> tuple[Step, str]:
    """A join or a union comes after the steps of its other input, but it is what the user added."""
    step, meetings = steps[at], [each for each in steps[at:] if len(each.inputs) > 1]
    if len(before) < len(steps):
        step = meetings[0] if len(meetings) > sum(old.get("meets", 0) for old in before[at:]) else step
        return step, f"the step {step.label} was added"
    if len(before) > len(steps):
        return step, _removal(before[at:], len(meetings))
    return step, f"{step.label} replaced {before[at]['label']}"


def _removal(rest: Outline, meetings_left: int) -> str:
    meetings = [old for old in rest if old.get("meets")]
    return f"the step {(meetings if len(meetings) > meetings_left else rest)[0]['label']} was removed"


def _parameter_changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in new["parameters"].items():
        if old["parameters"].get(name) != value:
            yield "value-changed", f"{name} of {new['kind']}: {old['parameters'].get(name)} -> {value}"
