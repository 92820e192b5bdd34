"""Made-up runs for the dashboard's tests: 42 jobs, 2,100 ordinary runs, and one of each awkward kind."""

import time

from cachemgr.run_record import FileOutcomes, Reason, RunError, RunRecord, StepRecord

MARKUP = '<script>window.ran=1</script><img src=x onerror="window.ran=1">\'&amp;/?#'
LONG_NAME = "/srv/pipelines/" + "quarterly_revenue_by_region_" * 8 + ".py:result"
SECRET = "card=4111-1111"
HOUR, DAY = 3600, 86_400
NOW = time.time()

ORDINARY = [
    RunRecord(
        f"{job:02}{number:02}a1b2c3d4e5f6",
        f"team-{job:02}",
        started=NOW - 5 * HOUR - number * 12 * HOUR - job * 60,
        seconds=10 + number,
        status="failed" if (job, number) in ((7, 0), (8, 3)) else "succeeded",
        writer="ci",
        splits_exact=9,
        splits_computed=1,
        predicted_seconds=(10 + number) * (1.25 if number % 2 else 0.5),
        avoided_seconds=job,
        overhead_seconds=2.5,
    )
    for job in range(42)
    for number in range(50)
]
AWKWARD = [
    RunRecord(
        "mixed",
        "nightly",
        started=NOW - 60,
        seconds=8,
        splits_exact=3,
        splits_subset=1,
        splits_computed=2,
        outcomes=(("exact", 2), ("computed", 2), ("subset", 1), ("exact", 1)),
        reasons=(Reason("input-changed", "read_text", "a.log grew by 2.1 MB", 2),),
        phases={"scan": 1, "map": 7},
        predicted_seconds=10,
        low=7,
        high=12,
        basis="history",
        avoided_seconds=30,
        overhead_seconds=2,
    ),
    RunRecord(
        "joined",
        "reviews",
        started=NOW - 70,
        seconds=5,
        splits_exact=5,
        splits_computed=2,
        steps=(
            StepRecord("read_csv", 1210, 48_990, 0.5, "read_csv"),
            StepRecord("parse", 1210, 48_990, 1.5, "map", (0,), failed=3),
            StepRecord("read_parquet", 0, 800, 0, "read_parquet"),
            StepRecord("join", 1207, 48_990, 0.25, "join", (1, 2)),
            StepRecord("count_by_value", 1207, 48_990, 0.25, "count_by_value", (3,)),
            StepRecord("label", 200, 49_997, 2.5, "with_field", (3,)),
        ),
        files=(
            FileOutcomes("reviews/april.csv", (("exact", 3),)),
            FileOutcomes("reviews/may.csv", (("exact", 1), ("computed", 2))),
            FileOutcomes(LONG_NAME, (("exact", 1),)),
        ),
    ),
    RunRecord(
        "broken",
        "errors",
        started=NOW - 80,
        seconds=1,
        status="failed",
        splits_exact=2,
        outcomes=(("exact", 2), ("unfinished", 1)),
        steps=(StepRecord("read_text", 40, 900), StepRecord("parse", 39, 900, kind="map", inputs=(0,))),
        files=(FileOutcomes("logs/a.log", (("exact", 2), ("unfinished", 1))),),
        error=RunError("ValueError", "parse", "logs/a.log, line 8899", SECRET),
    ),
    RunRecord("old-failure", "errors", NOW - 90, 1, "failed", splits_exact=2, outcomes=(("exact", 2),)),
    RunRecord("large", "nightly", NOW - 10 * DAY, 9, splits_exact=10**6, splits_computed=1),
    RunRecord("nearly", "nearly all", NOW - 100, 1, splits_exact=997, splits_computed=3),
    RunRecord("loss", "tiny", NOW - 50, 1, splits_computed=1, overhead_seconds=3),
    RunRecord("long", LONG_NAME, NOW - 55, 1, splits_exact=1, avoided_seconds=10**5),
    RunRecord("ancient", "retired", NOW - 100 * DAY, 1, splits_exact=1),
    RunRecord(
        MARKUP,
        MARKUP,
        started=NOW - 40,
        seconds=1,
        status=MARKUP,
        reasons=(Reason(MARKUP, MARKUP, MARKUP),),
        advice=(MARKUP,),
        phases={MARKUP: 1},
        outcomes=((MARKUP, 1),),
        overhead_seconds=10**4,
        avoided_by_operation={MARKUP: 1},
        steps=(StepRecord(MARKUP, kind=MARKUP, inputs=(0, 5, -1)),),
        files=(FileOutcomes(MARKUP, (("exact", 1), (MARKUP, 1))),),
        error=RunError(MARKUP, MARKUP, MARKUP),
    ),
    RunRecord("undecodable", "caf\udce9", NOW - 30, 0),
    *(RunRecord(f"h{n}", "hourly", NOW - HOUR * (n + 0.75), 1, avoided_seconds=1) for n in range(120)),
    *(RunRecord(f"m{n}", "skewed", NOW - 900 * (n + 1), 1, avoided_seconds=1) for n in range(90)),
    RunRecord("early", "skewed", NOW + 300 * DAY, 1, avoided_seconds=1),
]
