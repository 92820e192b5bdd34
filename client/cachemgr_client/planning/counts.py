"""How many records each step would be given at most, found without calling any of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain as concatenated
from typing import Any

from cachemgr_client.data.answers import CHANGED, FAILED
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.pieces import weight
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Chain, Stage
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import operator_class
from cachemgr_client.operators.context import Tools
from cachemgr_client.operators.join import WHOLE_SIDE_PARTITIONS, Merging
from cachemgr_client.operators.join_sides import canonical
from cachemgr_client.operators.narrow import SKIPPED
from cachemgr_client.planning.plan import Wanted
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.storage.results import load_result
from cachemgr_client.storage.rows import RowTable
from cachemgr_client.tasks import Modes
from cachemgr_client.worker.calls import decoded

# Past this much input, records are counted only where a step's calls depend on it.
_COUNTED_BYTES = 32 * 1024**2
# What a plan holds of the sides of joins, and of the output of one probe.
_SIDE_BYTES, _JOINED_RECORDS = 128 * 1024**2, 1_000_000


class Counts:
    """Records are known as far as stored rows lead. After that there is only a bound on their number."""

    def __init__(self, planner: Planner, modes: Modes) -> None:
        self._planner = planner
        self._modes = modes
        self._tools = Tools(planner.job.classes, planner.session.limits, lambda data: data)
        self.computed = Counter[Step]()
        self.reused = Counter[Step]()
        self.multiplying: set[Step] = set()
        """Steps with work to do that may give any number of records. Counts after them are estimates."""
        self._missing: dict[Step, set[bytes]] = {}
        self._seen: set[tuple[Chain, int]] = set()
        self._read = Counter[str]()
        self._sides = defaultdict[Stage, list[Result | float]](list)
        """For each leaf of a join's side that calls depend on: its result, or a bound on its records."""
        self._outputs: dict[Stage, float] = {
            stage: result.records for stage, result in planner.plan.stored.items()
        }
        for stage in planner.plan.needed:
            self._outputs[stage] = self._stage(stage)

    def _stage(self, stage: Stage) -> float:
        """The most records in its result."""
        step, records = stage.step, sum(self._chain(stage, chain) for chain in stage.chains)
        if stage.inner and step:
            self.computed[step] = round(min(self._outputs.get(stage.inner, 0), step.parameters["n"]))
            return self.computed[step]
        if step is None or step.kind.outputs == (1, 1):
            return records
        # Each record that is computed may add a key to those of the last run.
        rates = self._planner.rates.own(step)
        if rates and not rates.sampled and rates.growth.records_in > 1:
            records = min(records, rates.growth.records_out + self.computed[step])
        return min(records, step.parameters.get("n", records))

    def _chain(self, stage: Stage, chain: Chain) -> float:
        """The most records that reach its end."""
        feed, planned = chain.feed, self._planner.plan.chains.get(chain)
        links = [link for link in reversed(list(chain.upward())) if link.step]
        if planned is None and feed.step:
            return self._joined(stage, links)
        if planned is None:
            return self._through(stage, links, 0, [], self._outputs.get(feed.stages[0], 0))
        total = 0.0
        for wanted in planned.frontier:
            depth, matches = wanted.finding.depth, wanted.finding.matches
            if depth == chain.depth and matches:
                total += (count := matches[0].provenance.costs[chain.steps[-1].id].records)
                if self._decides_calls(stage):
                    self._keep(
                        stage, count, partial(load_result, self._planner.session, matches[0], Metrics())
                    )
                continue
            records, unknown = self._input(stage, chain, wanted)
            if feed.source and not depth:
                depth = 1
                self._add(links[0], wanted.node.first, len(records) + unknown)
            total += self._through(stage, links[depth:], wanted.node.first, records, unknown)
        return total

    def _decides_calls(self, stage: Stage) -> bool:
        """Whether it is a side of a join that a step by row follows."""
        if stage.step is None or stage.shape is not Shape.APART:
            return False
        return not self._modes.by_row.isdisjoint(self._planner.job.from_on([stage.step]))

    def _joined(self, stage: Stage, links: list[Chain]) -> float:
        """A join calls no function, so the plan makes it where it knows the records of both sides."""
        feed, step, tools = links[0].feed, links[0].steps[0], self._tools
        left, right = feed.stages[:: -1 if feed.unmatched else 1]
        rights = [leaf for leaf in self._sides[right] if isinstance(leaf, Result)]
        rows = [piece for leaf in rights for piece in leaf.pieces[1:]]
        most = WHOLE_SIDE_PARTITIONS * tools.limits.partition_weight
        known = bool(rights) and len(rights) == len(self._sides[right]) and weight(rows) <= most
        each: float = 1
        if not (feed.unmatched or step.parameters["how"] in ("semi", "anti")):
            keys = Counter(key for keys, _ in tools.columns(rows if known else []) for key in canonical(keys))
            each = max(keys.values(), default=1) if known else self._guess_outputs(step)
        total = 0.0
        for number, leaf in enumerate(self._sides[left] if known else [self._outputs.get(left, 0)]):
            lefts = leaf.pieces[1:] if isinstance(leaf, Result) else []
            count = sum(piece.records for piece in lefts) if isinstance(leaf, Result) else leaf
            records, unknown = list[Any](), count * each
            if lefts and unknown <= _JOINED_RECORDS:
                merging = Merging.of(step, rights, feed.unmatched)
                probe = operator_class(step)(step, tools, [*lefts, *rows], len(lefts), merging)
                records, unknown = list(concatenated.from_iterable(probe)), 0
            self._add(links[0], number, count)
            total += self._through(stage, links[1:], number, records, unknown)
        return total

    def _guess_outputs(self, step: Step) -> float:
        """For each record, where a step may give any number."""
        self.multiplying.add(step)
        rates = self._planner.rates.known(step)
        return max(1.0, rates.work.records_out / rates.work.records_in) if rates else 1.0

    def _input(self, stage: Stage, chain: Chain, wanted: Wanted) -> tuple[list[Any], float]:
        node, source, read = wanted.node, chain.feed.source, self._read
        if wanted.finding.matches and (
            result := load_result(self._planner.session, wanted.finding.matches[0], Metrics())
        ):
            pieces = result.pieces
        elif source is None:
            pieces = list(node.pieces)
        elif read["bytes"] > _COUNTED_BYTES and not self._has_rows(stage, chain):
            return [], node.size * read["records"] / read["bytes"]
        else:
            records = list(
                concatenated.from_iterable(b for split in node.splits for b in source.read(split, 4096))
            )
            read.update(bytes=node.size, records=len(records))
            return records, 0
        if not self._has_rows(stage, chain):
            return [], sum(piece.records for piece in pieces)
        return list(concatenated.from_iterable(self._tools.batches(pieces))), 0

    def _has_rows(self, stage: Stage, chain: Chain) -> bool:
        return any(step.id in self._modes.by_row for step in chain.steps) or self._decides_calls(stage)

    def _through(
        self, stage: Stage, links: list[Chain], leaf: int, records: list[Any], unknown: float
    ) -> float:
        for link in links:
            step, given = link.steps[-1], len(records) + unknown
            if step is stage.step and self._decides_calls(stage):
                self._keep(stage, len(records), partial(self._side, step, records))
                self._sides[stage] += [unknown] if unknown else []
            if records and step.id in self._modes.by_row and self._planner.session.policy.has_table(step):
                known = len(records)
                records, misses, calls = self._look_up(step, records)
                self._add(link, leaf, calls + unknown, known - calls)
                unknown += misses
            else:
                self._add(link, leaf, given)
                records, unknown = [], given
            if unknown and step.kind.shape is Shape.NARROW and step.kind.outputs[1] is None:
                unknown *= self._guess_outputs(step)
        return len(records) + unknown

    def _keep(self, stage: Stage, records: int, make: Callable[[], Result | None]) -> None:
        if records:
            result = make() if self._read["sides"] < _SIDE_BYTES else None
            self._read["sides"] += result.length if result else 0
            self._sides[stage].append(result or records)

    def _side(self, step: Step, records: list[Any]) -> Result | None:
        side = operator_class(step)(step, self._tools)
        try:
            side.apply(records, True)
            return side.result()  # type: ignore[no-any-return]
        except Exception:  # the run will say which record is at fault
            return None

    def _add(self, link: Chain, leaf: int, computed: float, reused: int = 0) -> None:
        if (link, leaf) not in self._seen:
            self._seen.add((link, leaf))
            self.computed[link.steps[-1]] += round(computed)
            self.reused[link.steps[-1]] += reused

    def _look_up(self, step: Step, records: list[Any]) -> tuple[list[Any], int, int]:
        """The outputs of the records that have rows, how many have none, and how many calls those take."""
        planner, operator = self._planner, operator_class(step)(step, self._tools)
        keys = self._tools.rows.keys(operator.subjects(records))
        table = RowTable(planner.session, planner.job.name, step)
        rows = table.find([key or bytes(16) for key in keys], planner.validity, Metrics())
        missing = self._missing.setdefault(step, set())
        before, absent = len(missing), [key for key, row in zip(keys, rows, strict=True) if row is None]
        missing.update(filter(None, absent))
        held = any(objection.kind == "undeclared" for objection in table.objections)
        calls = len(absent) if held else len(missing) - before + absent.count(None)

        def values() -> Iterator[Any]:
            for at, row in enumerate(rows):
                value: Any = (
                    SKIPPED if row is None or row.value[0] & FAILED else decoded(row.value, self._tools)
                )
                if row and row.value[0] & CHANGED:
                    records[at], value = operator.restored(records[at], value[0]), value[1]
                yield value

        return operator.assemble(records, list(values())), len(absent), calls
