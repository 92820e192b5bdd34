"""What is stored and reused, and how. No other code looks at the `policy` setting."""

from collections.abc import Callable, Mapping

from cachemgr.item import MAX_ITEM_BYTES
from cachemgr_client.data import notices
from cachemgr_client.data.provenance import Provenance, Result
from cachemgr_client.graph.step import Step
from cachemgr_client.settings import Settings
from cachemgr_client.storage.notes import Notes
from cachemgr_client.storage.tiers import Tiers
from cachemgr_estimator.decisions import RESULT_CHANCE, STEP_CHANCE, should_reuse, should_store

SMALL_RESULT_BYTES = 1024**2
"""A stage's whole result up to this size is always stored and reused, so an unchanged job calls nothing."""
# With a file for each record, side inputs pile up through the tree. Past this many, the rows have to do.
_MOST_SIDE_INPUTS = 20_000
# Differences this small are within the timer's noise, and then not calling the user's function wins.
_TIE_SECONDS = 0.0005


class Policy:
    def __init__(self, settings: Settings, tiers: Tiers) -> None:
        self.name = settings.policy
        self.caches = settings.policy != "off"
        self.reads = settings.policy in ("auto", "always")
        self.weighs = settings.policy in ("auto", "off")
        """Whether costs decide, where the other policies store every step."""
        self._settings = settings
        self._tiers = tiers

    def stores(self, step: Step) -> bool | None:
        """Whether this step's output is stored, or None where the costs decide."""
        if not self.caches or step.options.store is False:
            return False
        if step.always_stored:
            return True
        return any(tier.writable for tier in self._tiers.by_name.values()) and (None if self.weighs else True)

    def accepts(self, step: Step, result: Result, notify: Callable[[notices.Notice], None]) -> bool:
        """Whether a result may become an item, whatever it cost."""
        if self.stores(step) is False or not self.admits(step, result.provenance):
            return False
        keep, room = self.keeps_items(step), min(MAX_ITEM_BYTES, self._settings.max_size)
        if why := next((piece.unstorable for piece in result.pieces if piece.unstorable), None):
            notify(notices.unstorable(step.label, why, wanted=True, keep=keep))
            return False
        # Its bundles would each fit, and evict one another.
        if len(result.pieces) > 1 and result.length > room and not keep:
            notify(notices.no_room(step.label, result.length, keep=False))
            return False
        return True

    def pays(self, step: Step, result: Result, *, whole: bool = False) -> bool:
        """For a result that is encoded already, since it is needed. A `whole` one ends a stage or a call."""
        if self.stores(step) or (whole and result.length <= SMALL_RESULT_BYTES):
            return True
        local = self._tiers.local
        load, write = local.read_link.seconds(result.length), local.write_link.seconds(result.length)
        return should_store(RESULT_CHANCE, result.provenance.seconds, load, write)

    def chance(self, step: Step, known: Mapping[int, float], *, forks: bool = False) -> float | None:
        """That a middle step's output will be wanted again, or None if it is stored at any cost.

        Any edit after a fork wants the output before it.
        """
        return None if self.stores(step) else known.get(step.id, RESULT_CHANCE if forks else STEP_CHANCE)

    def admits(self, step: Step, provenance: Provenance) -> bool:
        """The part of `accepts` that is known before anything is encoded."""
        crowded = len(provenance.side_inputs) > _MOST_SIDE_INPUTS and not self.keeps_items(step)
        return not (provenance.tainted or crowded)

    def prefers(self, load_seconds: float, recompute_seconds: float) -> bool:
        """Whether to load an item."""
        return not self.weighs or should_reuse(load_seconds, 0.0, recompute_seconds + _TIE_SECONDS)

    def shares(self, notes: Notes, size: int, seconds: float) -> bool:
        server = self._tiers.server
        if server is None or (notes.pickled and not self._settings.allow_pickle):
            return False
        load = server.read_link.seconds(size) + notes.coding
        return notes.always or notes.whole or should_reuse(load, 0.0, seconds)

    def has_table(self, step: Step) -> bool:
        options = step.options
        wanted = options.per_record or (options.per_record is None and options.store is not False)
        return self.caches and step.table is not None and wanted

    def always_by_row(self, step: Step) -> bool:
        """Whether its records are answered one by one, however little each costs."""
        options = step.options
        # Only rows let the next run try the failures of a service again, and nothing else.
        declared = options.keep or options.per_record or (step.skips_errors and step.accepts_untracked)
        return bool(step.is_paced or step.batch or (declared and self.has_table(step)))

    def may_be_by_row(self, step: Step) -> bool:
        """Whether a measured cost may make it so. Without a table, that still spreads a costly split."""
        # An item for each file is a row already.
        whole_files = all(each.source and each.source.whole_files for each in step.inputs)
        return bool(step.kind.answer) and step.options.per_record is not False and not whole_files

    def keeps_items(self, step: Step) -> bool:
        """What was paid for lies in the rows, where a step has them. Its items are then only quicker."""
        return step.options.keep and not (self.has_table(step) and step.kind.operator)
