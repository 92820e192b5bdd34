"""Why each stage, split or part has to be computed."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import msgpack

from cachemgr.digests import digest_of
from cachemgr.run_record import Reason
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.stages import chain_scope
from cachemgr_client.graph.step import Step
from cachemgr_client.planning import causes
from cachemgr_client.planning.baseline import Baseline, action_site, outline
from cachemgr_client.planning.plan import ChainPlan
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.planning.tree import Subtree
from cachemgr_client.sources import Split
from cachemgr_client.storage.notes import MALFORMED
from cachemgr_estimator.units import format_size

_NAMED_FILES = 5
_ORIGIN_BYTES = 6
_STAGES_EXPLAINED = 4


class Explainer:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._session = planner.session
        job = self._job = planner.job
        paths = tuple(str(path) for step in job.readers if step.source for path in step.source.paths)
        # A default job name changes with the steps, so a job is also known by an input and its first step.
        first, *others = (_beginning(job, reader) for reader in job.readers)
        names = dict.fromkeys([(job.name, paths), (None, paths, first[2]), first, (job.name,)])
        forerunners = [name for name in others if name[1]]
        self.baseline = Baseline(job, planner.session, list(names), action_site(), forerunners)
        self.evicted_seconds = 0.0

    @property
    def _files(self) -> list[tuple[str, list[Split]]]:
        return [
            (file.path, splits) for files in self._planner.plan.scanned.values() for file, splits in files
        ]

    @property
    def _root(self) -> str:
        return digest_of("inputs", [split.origin for _, splits in self._files for split in splits])

    @property
    def _split_sizes(self) -> list[int]:
        return [step.source.split_size for step in self._job.readers if step.source]

    def borrow_history(self) -> None:
        """Take the baseline and the rates from the team's last run, where this host has none."""
        self.baseline.ask_server()
        if (before := self.baseline.before) and "rates" in before:
            try:
                same = [
                    step.history == old for step, old in zip(self._job.steps, before["steps"], strict=False)
                ]
                self._planner.rates.borrow(before["rates"], same, self._session.pace / float(before["pace"]))
            except MALFORMED:
                return

    def lent_history(self) -> dict[str, Any]:
        """Names, digests and rates, for the record that the server gets."""
        return {
            "outline": outline(self._job),
            "root": self._root,
            "steps": [step.history for step in self._job.steps],
            "rates": self._planner.rates.lent(),
            "pace": self._session.pace,
        }

    def job_causes(self) -> list[Reason]:
        """Why the stored results of whole stages do not reach the outputs."""
        planner, before = self._planner, self.baseline.before
        if found := causes.of_policy(self._session):
            return found
        stages = [stage for stage in planner.plan.needed if planner.is_cached(stage.scope)]
        for stage in stages[:_STAGES_EXPLAINED]:
            [rejected] = causes.of_rejections(
                stage.scope, [planner.plan.wholes[stage]] if stage in planner.plan.wholes else []
            ) or [None]
            [departure] = causes.departures(self._session, stage.scope, [planner.origin(stage)])
            if cause := rejected or (departure and causes.of_departure(departure, stage.label)):
                found = [cause]
                break
        found += (reason for step, reason in self.baseline.changes if step.id not in planner.uncached)
        if before and before["root"] != self._root:
            found += self._rearranged()
        return found if found or before or not stages else [self._first_run]

    @property
    def _first_run(self) -> Reason:
        return Reason("first-run", self._job.shown[0].label, "this job has not run here before")

    def explained(self, plan: ChainPlan) -> ChainPlan:
        """With causes for the leaves that have work to do which an item could have saved."""
        chain, scope = plan.chain, self._planner.cached_scope(plan.chain)
        by_policy = causes.of_policy(self._session)
        reach = chain.depth if by_policy else len(scope.steps)
        missed = [each for each in plan.frontier if each.node.is_leaf and each.finding.depth < reach]
        if by_policy or not missed or chain.steps[-1].kind.aside:
            found = dict.fromkeys((each.node for each in missed), tuple(by_policy))
        else:
            covered = {step for step in chain_scope(chain).covers if step.id not in self._planner.uncached}
            covered |= {
                step
                for step in self._job.steps
                if chain.steps[-1] in step.inputs and chain.steps[-1].kind.hidden
            }
            changes = tuple(reason for step, reason in self.baseline.changes if step in covered)
            same_reader = chain.feed.source and all(
                step is not chain.feed.step for step, _ in self.baseline.changes
            )
            nodes = [each.node for each in missed]
            new_input = self._input_changes(nodes) if self.baseline.before and same_reader else {}
            rejections = causes.of_rejections(scope, [each.finding for each in missed])
            departures = causes.departures(self._session, scope, [node.origin for node in nodes])
            found = {}
            for node, rejected, departure in zip(nodes, rejections, departures, strict=True):
                if cause := rejected or (
                    departure and causes.of_departure(departure, causes.label_of(scope))
                ):
                    found[node] = (cause,)
                    self.evicted_seconds += (
                        departure.seconds * (departure.reason == "evicted") if departure else 0
                    )
                elif node in new_input:
                    found[node] = (new_input[node],)
                else:
                    found[node] = changes if self.baseline.before else (self._first_run,)
        return plan._replace(
            frontier=[each._replace(causes=found.get(each.node, ())) for each in plan.frontier]
        )

    def new_share(self) -> float:
        """About what share of the records in the changed splits is new, going by how the files have grown."""
        if not (self.baseline.before and self._files_before):
            return 1.0
        grown = changed = 0
        for path, splits in self._files:
            size, origins = self._files_before.get(path, (0, b""))
            known = set(_origins(origins))
            changed += sum(split.size for split in splits if _short(split.origin) not in known)
            grown += max(0, sum(split.size for split in splits) - size)
        return min(1.0, grown / changed) if changed else 0.0

    def remember(self) -> None:
        if self._session.policy.caches and not self.baseline.is_current(root := self._root):
            files = {
                path: (
                    sum(split.size for split in splits),
                    b"".join(_short(split.origin) for split in splits),
                )
                for path, splits in self._files
            }
            # Packed apart, so that an unchanged run of many files does not unpack them.
            packed = msgpack.packb(files, unicode_errors="surrogatepass")
            self.baseline.remember(root=root, split_sizes=self._split_sizes, files=packed)

    @cached_property
    def _files_before(self) -> dict[str, tuple[int, bytes]]:
        packed = self.baseline.before and self.baseline.before["files"]
        return msgpack.unpackb(packed, unicode_errors="surrogatepass") if packed else {}

    @cached_property
    def _origins_before(self) -> set[bytes]:
        return {origin for _, origins in self._files_before.values() for origin in _origins(origins)}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {path: sum(split.size for split in splits) for path, splits in self._files}

    def _input_changes(self, leaves: list[Subtree]) -> dict[Subtree, Reason]:
        before = self.baseline.before
        assert before is not None
        if before["files"] is None:
            other = self._input_changed("the input is not that of the team's last run")
            return dict.fromkeys(leaves, other) if before["root"] != self._root else {}
        known, sizes = self._origins_before, self._sizes
        new = {
            leaf: split.path for leaf in leaves for split in leaf.splits if _short(split.origin) not in known
        }
        paths = list(dict.fromkeys(new.values()))
        details = {path: self._file_change(path, sizes.get(path, 0)) for path in paths[:_NAMED_FILES]}
        others = f"{_more_files(len(paths) - _NAMED_FILES)} new or changed"
        if (
            len(before["split_sizes"]) == len(self._split_sizes)
            and before["split_sizes"] != self._split_sizes
        ):
            details, others = {}, "split_size changed, and with it the splits"
        return {leaf: self._input_changed(details.get(path, others)) for leaf, path in new.items()}

    def _file_change(self, path: str, size: int) -> str:
        if path not in self._files_before or self._was_rotated(path):
            return f"{path} is new"
        growth = size - self._files_before[path][0]
        verb = "grew" if growth > 0 else "shrank"
        return f"{path} {verb} by {format_size(abs(growth))}" if growth else f"{path} changed"

    def _was_rotated(self, path: str) -> bool:
        """Whether another file now starts as this one did, and this one no longer does."""
        heirs = self._paths_by_start.get(self._files_before[path][1][:_ORIGIN_BYTES])
        return heirs is not None and path not in heirs

    @cached_property
    def _paths_by_start(self) -> dict[bytes, set[str]]:
        paths: dict[bytes, set[str]] = {}
        for path, splits in self._files:
            if splits:
                paths.setdefault(_short(splits[0].origin), set()).add(path)
        return paths

    def _rearranged(self) -> Iterator[Reason]:
        """Input changes that leave every split known, and so explain only the merging."""
        now = {_short(split.origin) for _, splits in self._files for split in splits}
        paths = {path for path, _ in self._files}
        gone = [
            path
            for path, (_, origins) in self._files_before.items()
            if path not in paths and not now.issuperset(_origins(origins))
        ]
        if gone:
            more = f" and {_more_files(len(gone) - 1, verb='are')}" if gone[1:] else " is"
            yield self._input_changed(f"{gone[0]}{more} no longer read")

    def _input_changed(self, detail: str) -> Reason:
        return Reason("input-changed", self._job.shown[0].label, detail)


def _beginning(job: Job, reader: Step) -> tuple[None, tuple[str, ...], tuple[str, ...]]:
    assert reader.source
    following = [step.label for step in job.reported[job.reported.index(reader) + 1 :][:1]]
    return None, tuple(map(str, reader.source.paths)), (reader.label, *following)


def _more_files(count: int, verb: str = "is") -> str:
    return f"1 more file {verb}" if count == 1 else f"{count} more files are"


def _short(origin: str) -> bytes:
    return bytes.fromhex(origin[: 2 * _ORIGIN_BYTES])


def _origins(joined: bytes) -> Iterable[bytes]:
    return (joined[at : at + _ORIGIN_BYTES] for at in range(0, len(joined), _ORIGIN_BYTES))
