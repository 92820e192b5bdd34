"""What tasks measured and noticed, on its way to the run's report."""

from collections import defaultdict
from dataclasses import field

from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.data.notices import Notice
from cachemgr_estimator.rates import Work


@quick_dataclass()
class Metrics:
    work: defaultdict[int, Work] = field(default_factory=lambda: defaultdict(Work))
    """By the id of the step."""
    load_seconds: float = 0.0
    write_seconds: float = 0.0
    local_reads: int = 0
    server_reads: int = 0
    notices: list[Notice] = field(default_factory=list)

    @property
    def compute_seconds(self) -> float:
        return sum(map(spent_seconds, self.work.values()))

    def notice(self, notice: Notice) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def add(self, other: "Metrics") -> None:
        """All but the notices, which are for `Notices` to hear."""
        for step, work in other.work.items():
            self.work[step].add(work)
        self.load_seconds += other.load_seconds
        self.write_seconds += other.write_seconds
        self.local_reads += other.local_reads
        self.server_reads += other.server_reads


def spent_seconds(work: Work) -> float:
    return work.seconds + work.coding_seconds + work.merge_seconds
