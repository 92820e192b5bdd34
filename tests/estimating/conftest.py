import pytest

import cachemgr_client as cm
from cachemgr_client.limits import Clock, Limits
from cachemgr_estimator.rates import Link


class StillClock(Clock):
    """Time that passes only as a test says, but for a tick at each reading."""

    def __init__(self):
        self.seconds = self.processor_seconds = 0.0
        self.encoding_seconds = 0.0
        """For each record that a middle step stores."""

    def timer(self):
        self.seconds += 1e-8
        return self.seconds

    def processor(self):
        """Only the encoding of a middle step's batches is timed with this, and a batch has 256 records."""
        self.processor_seconds += 256 * self.encoding_seconds
        return self.processor_seconds

    def step(self, seconds, function=lambda record: record, name="step", **options):
        """An operation that takes so long for each record. It has no rows, unless it is told to."""
        clock = self

        def timed(record):
            clock.seconds += seconds
            return function(record)

        return cm.op(timed, name=name, ignore=["clock"], **{"per_record": False} | options)


@pytest.fixture
def clock():
    with cm.configure(clock=(clock := StillClock()), limits=Limits(disk=Link(1e-6, 0.0)), workers=1):
        yield clock


@pytest.fixture
def numbers(tmp_path):
    """Twenty files of 500 lines, a split each."""
    for part in range(20):
        (tmp_path / f"{part:02}.txt").write_text(
            "".join(f"{n:05}\n" for n in range(part * 500, part * 500 + 500))
        )
    return cm.read_text(tmp_path / "*.txt")
